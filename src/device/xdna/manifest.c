#include "device/xdna/manifest.h"

#include <string.h>

#include "base/memory.h"
#include "file/store/document.h"
#include "file/store/home.h"

#define FORMAT (&(const tk_store_format){"xdna-kernels", 1, 0})
#define LAYOUT "bf16-awq4-128x64-8c"

/* The cost model does not see padding, so this is also the most by which it can misjudge a matmul. */
#define MOST_PADDING 1.25

enum { LARGEST_SIDE = 1 << 17, MOST_KERNELS = 4096 };

void tk_xdna_manifest_free(tk_xdna_manifest *manifest)
{
    for (size_t i = 0; i < manifest->count; i++) {
        tk_free(manifest->kernels[i].array);
        tk_free(manifest->kernels[i].instructions);
    }
    tk_free(manifest->kernels);
    tk_free(manifest->folder);
    *manifest = (tk_xdna_manifest){0};
}

tk_status tk_xdna_manifest_path(char **path, tk_error *err)
{
    const char *chosen = tk_environment("TROIKA_XDNA_MANIFEST");
    if (!chosen) return tk_home_path("xdna/manifest.json", path, err);
    *path = tk_strdup(chosen);
    return *path ? TK_OK : tk_fail_memory(err, "finding the NPU's kernels");
}

bool tk_xdna_is_usable(int m, tk_xdna_shape shape)
{
    return m >= TK_XDNA_M_STEP && m < TK_XDNA_M_STEP << TK_XDNA_HEIGHTS && !(m & (m - 1)) && shape.k > 0 &&
           shape.k <= LARGEST_SIDE && shape.k % TK_XDNA_TILE_INPUTS == 0 && shape.n > 0 && shape.n <= LARGEST_SIDE &&
           shape.n % TK_XDNA_N_STEP == 0;
}

tk_status tk_xdna_manifest_add(tk_xdna_manifest *manifest, int m, tk_xdna_shape shape, const char *array,
                               const char *instructions, tk_error *err)
{
    if (manifest->count == MOST_KERNELS) return tk_fail(err, TK_LIMIT, "there are more than %d kernels", MOST_KERNELS);
    if (!tk_reserve(&manifest->kernels, &manifest->capacity, manifest->count + 1, sizeof *manifest->kernels))
        return tk_fail_memory(err, "listing the NPU's kernels");
    tk_xdna_kernel *kernel = &manifest->kernels[manifest->count++];
    *kernel = (tk_xdna_kernel){m, shape, tk_strdup(array), tk_strdup(instructions)};
    return kernel->array && kernel->instructions ? TK_OK : tk_fail_memory(err, "listing the NPU's kernels");
}

static tk_status read_kernel(json_t *json, tk_xdna_manifest *out, tk_error *err)
{
    json_int_t m, k, n;
    const char *array, *instructions;
    json_error_t problem;
    if (json_unpack_ex(json, &problem, 0, "{s:I, s:I, s:I, s:s, s:s}", "m", &m, "k", &k, "n", &n, "array", &array,
                       "instructions", &instructions) != 0)
        return tk_fail(err, TK_INVALID, "%s", problem.text);
    const tk_xdna_shape shape = {(int)k, (int)n};
    if (m != (int)m || k != shape.k || n != shape.n || !tk_xdna_is_usable((int)m, shape))
        return tk_fail(err, TK_INVALID,
                       "it is %lld x %lld x %lld: want an M of 256, 512 or 1024, and a K and N up to %d that are "
                       "multiples of %d and %d",
                       m, k, n, LARGEST_SIDE, TK_XDNA_TILE_INPUTS, TK_XDNA_N_STEP);
    return tk_xdna_manifest_add(out, (int)m, shape, array, instructions, err);
}

/* A relative folder starts from the manifest's own. */
static tk_status read_content(const json_t *document, const char *path, tk_xdna_manifest *out, tk_error *err)
{
    const char *layout = json_string_value(json_object_get(document, "layout"));
    const char *folder = json_string_value(json_object_get(document, "folder")), *slash = strrchr(path, '/');
    const json_t *kernels = json_object_get(document, "kernels");
    if (!layout || strcmp(layout, LAYOUT) != 0)
        return tk_fail(err, TK_UNSUPPORTED, "\"layout\" must be \"" LAYOUT "\"");
    if (!folder || !*folder || !json_array_size(kernels))
        return tk_fail(err, TK_INVALID, "it needs a \"folder\" and a list of \"kernels\"");
    out->folder = tk_format("%.*s%s", *folder != '/' && slash ? (int)(slash + 1 - path) : 0, path, folder);
    if (!out->folder) return tk_fail_memory(err, "listing the NPU's kernels");
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const tk_status status = read_kernel(json_array_get(kernels, i), out, err);
        if (status != TK_OK) return tk_fail_within(err, status, "kernel %zu", i + 1);
    }
    for (const tk_xdna_kernel *kernel = out->kernels; kernel < out->kernels + out->count; kernel++) {
        const tk_xdna_kernel *shortest = tk_xdna_manifest_find(out, TK_XDNA_M_STEP, kernel->shape);
        if (!shortest || strcmp(shortest->array, kernel->array) != 0)
            return tk_fail(err, TK_INVALID, "%d x %d x %d needs a kernel with an M of %d and the same \"array\"",
                           kernel->m, kernel->shape.k, kernel->shape.n, TK_XDNA_M_STEP);
    }
    return TK_OK;
}

static tk_status read_at(const char *path, tk_xdna_manifest *out, tk_error *err)
{
    json_t *document;
    const tk_stored found = tk_document_read(path, FORMAT, &document, err);
    if (found == TK_STORED_ABSENT)
        return tk_fail(err, TK_UNSUPPORTED, "it has no kernels, as %s is missing; see 'troika xdna index --help'",
                       path);
    TK_TRY(tk_stored_status(found));
    const tk_status status = read_content(document, path, out, err);
    json_decref(document);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", path);
}

tk_status tk_xdna_manifest_read(tk_xdna_manifest *out, tk_error *err)
{
    char *path;
    TK_TRY(tk_xdna_manifest_path(&path, err));
    const tk_status status = read_at(path, out, err);
    tk_free(path);
    return status;
}

tk_status tk_xdna_manifest_write(const tk_xdna_manifest *manifest, const char *path, tk_error *err)
{
    json_error_t problem = {.text = "out of memory"};
    json_t *content =
        json_pack_ex(&problem, 0, "{s:s, s:s, s:[]}", "layout", LAYOUT, "folder", manifest->folder, "kernels");
    bool is_whole = content != NULL;
    for (const tk_xdna_kernel *k = manifest->kernels; is_whole && k < manifest->kernels + manifest->count; k++)
        is_whole = json_array_append_new(json_object_get(content, "kernels"),
                                         json_pack_ex(&problem, 0, "{s:i, s:i, s:i, s:s, s:s}", "m", k->m, "k",
                                                      k->shape.k, "n", k->shape.n, "array", k->array, "instructions",
                                                      k->instructions)) == 0;
    const tk_status status = is_whole ? tk_document_write(path, FORMAT, content, err)
                                      : tk_fail(err, TK_IO, "cannot list %s: %s", manifest->folder, problem.text);
    json_decref(content);
    return status;
}

const tk_xdna_kernel *tk_xdna_manifest_find(const tk_xdna_manifest *manifest, int m, tk_xdna_shape shape)
{
    for (size_t i = 0; i < manifest->count; i++) {
        const tk_xdna_kernel *kernel = &manifest->kernels[i];
        if (kernel->m == m && kernel->shape.k == shape.k && kernel->shape.n == shape.n) return kernel;
    }
    return NULL;
}

/* No kernel can avoid padding to whole tiles, so only what goes beyond that counts. */
const tk_xdna_kernel *tk_xdna_manifest_fit(const tk_xdna_manifest *manifest, int k, int n, const tk_xdna_kernel *like)
{
    const tk_xdna_kernel *best = NULL;
    const int tiled_k = TK_ROUND_UP(k, TK_XDNA_TILE_INPUTS), tiled_n = TK_ROUND_UP(n, TK_XDNA_N_STEP);
    double room = MOST_PADDING * tiled_k * tiled_n;
    for (const tk_xdna_kernel *kernel = manifest->kernels; kernel < manifest->kernels + manifest->count; kernel++) {
        const double area = (double)kernel->shape.k * kernel->shape.n;
        if (kernel->m != TK_XDNA_M_STEP || kernel->shape.k < k || kernel->shape.n < n || area > room) continue;
        if (like && (kernel->shape.k != like->shape.k || strcmp(kernel->array, like->array) != 0)) continue;
        best = kernel;
        room = area - 1;
    }
    return best;
}
