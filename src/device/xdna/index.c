#include "device/xdna/index.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "device/xdna/files.h"
#include "file/store/write.h"

#define BUILD "_64x128x64_8c_bf16_int4AWQ_bf16"

enum { DEEPEST = 4 }; /* folders below the repository's root: hw_bins/npu2/SHAPE/TYPES */

typedef struct {
    const char *path;
    int m;
    tk_xdna_shape shape;
} named_file;

typedef struct {
    tk_xdna_manifest *out;
    glob_t paths;
    named_file *files; /* the instruction streams whose names give a usable size */
    size_t n_files;
    int *input_runs; /* of each kernel in `out` */
} indexer;

static int compare_files(const void *first, const void *second)
{
    const named_file *a = first, *b = second;
    return a->shape.k != b->shape.k   ? a->shape.k - b->shape.k
           : a->shape.n != b->shape.n ? a->shape.n - b->shape.n
           : a->m != b->m             ? a->m - b->m
                                      : strcmp(a->path, b->path);
}

static tk_status find_paths(const char *folder, glob_t *paths, tk_error *err)
{
    tk_buffer pattern = {0};
    for (const char *c = folder; *c; c++) tk_buffer_printf(&pattern, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    bool is_whole = true;
    for (int depth = 0; is_whole && depth <= DEEPEST; depth++) {
        const size_t size = pattern.size;
        tk_buffer_append_text(&pattern, "/insts_*" BUILD ".txt");
        is_whole =
            !pattern.failed && glob(pattern.data, GLOB_NOSORT | (depth ? GLOB_APPEND : 0), NULL, paths) != GLOB_NOSPACE;
        tk_buffer_truncate(&pattern, size);
        tk_buffer_append_text(&pattern, "/*");
    }
    tk_buffer_free(&pattern);
    return is_whole ? TK_OK : tk_fail_memory(err, "looking for kernels");
}

/* Reads a number that `ending` follows, and moves past both. Gives 0 if it is otherwise. */
static int take_number(const char **text, char ending)
{
    const size_t digits = strspn(*text, "0123456789");
    if (!digits || digits > 6 || (*text)[digits] != ending) return 0;
    const int number = (int)strtol(*text, NULL, 10);
    *text += digits + 1;
    return number;
}

static tk_status list_streams(indexer *x, tk_error *err)
{
    TK_TRY(find_paths(x->out->folder, &x->paths, err));
    x->files = tk_calloc(x->paths.gl_pathc, sizeof *x->files);
    x->input_runs = tk_calloc(x->paths.gl_pathc, sizeof *x->input_runs);
    if (!x->files || !x->input_runs) return tk_fail_memory(err, "looking for kernels");
    for (size_t i = 0; i < x->paths.gl_pathc; i++) {
        named_file file = {.path = x->paths.gl_pathv[i]};
        const char *size = strchr(strrchr(file.path, '/'), '_') + 1;
        file.m = take_number(&size, 'x');
        file.shape.k = take_number(&size, 'x');
        file.shape.n = take_number(&size, '_');
        if (tk_xdna_is_usable(file.m, file.shape)) x->files[x->n_files++] = file;
    }
    qsort(x->files, x->n_files, sizeof *x->files, compare_files);
    return TK_OK;
}

/* The cores loop for ever over tiles of one K, so one configuration serves every M and N. The paper's runtime relies on
 * that too, and it spares the NPU a switch between matmuls of the same input. But the repository has two builds, which
 * send the inputs in runs of different lengths, and a stream needs a configuration from its own. */
static const char *shared_array(const indexer *x, int k, int input_run)
{
    for (size_t i = 0; i < x->out->count; i++)
        if (x->out->kernels[i].shape.k == k && x->input_runs[i] == input_run) return x->out->kernels[i].array;
    return NULL;
}

static tk_status find_own_array(const named_file *file, char path[PATH_MAX], tk_error *err)
{
    TK_TRY(tk_store_path(path, err, "%.*s/final_%dx%dx%d" BUILD ".pdi", (int)(strrchr(file->path, '/') - file->path),
                         file->path, file->m, file->shape.k, file->shape.n));
    tk_buffer content = {0};
    const tk_status status = tk_xdna_read_array(path, &content, err);
    tk_buffer_free(&content);
    return status;
}

/* Any M can be made up of the shortest kernel's, so a taller one counts only beside that, and of the same build. */
static tk_status consider(indexer *x, const named_file *file, tk_error *err)
{
    const tk_xdna_kernel *shortest = tk_xdna_manifest_find(x->out, TK_XDNA_M_STEP, file->shape);
    if (tk_xdna_manifest_find(x->out, file->m, file->shape) || (file->m > TK_XDNA_M_STEP && !shortest)) return TK_OK;
    int input_run;
    tk_buffer content = {0};
    const tk_status status = tk_xdna_read_instructions(file->path, file->m, file->shape, &content, &input_run, err);
    tk_buffer_free(&content);
    if (status != TK_OK) return status;
    const char *array = shared_array(x, file->shape.k, input_run);
    if (shortest && (!array || strcmp(array, shortest->array) != 0)) return TK_OK;
    char own[PATH_MAX];
    const size_t prefix = strlen(x->out->folder) + 1;
    if (!array) TK_TRY(find_own_array(file, own, err));
    x->input_runs[x->out->count] = input_run;
    return tk_xdna_manifest_add(x->out, file->m, file->shape, array ? array : own + prefix, file->path + prefix, err);
}

static tk_status index_all(indexer *x, tk_xdna_refused *refused, tk_error *err)
{
    TK_TRY(list_streams(x, err));
    for (size_t i = 0; i < x->n_files; i++) {
        const tk_status status = consider(x, &x->files[i], err);
        if (status == TK_NO_MEMORY) return status;
        if (status != TK_OK && !refused->count++) refused->first = *err;
    }
    return TK_OK;
}

tk_status tk_xdna_index(const char *folder, tk_xdna_manifest *out, tk_xdna_refused *refused, tk_error *err)
{
    char absolute[PATH_MAX];
    if (!realpath(folder, absolute)) return tk_fail(err, TK_NOT_FOUND, "cannot open %s: %s", folder, strerror(errno));
    out->folder = tk_strdup(absolute);
    if (!out->folder) return tk_fail_memory(err, "looking for kernels");
    refused->count = 0;
    indexer x = {.out = out};
    const tk_status status = index_all(&x, refused, err);
    globfree(&x.paths);
    tk_free(x.files);
    tk_free(x.input_runs);
    if (status != TK_OK || out->count) return status;
    if (refused->count) return tk_fail(err, TK_NOT_FOUND, "no kernel is usable: %s", refused->first.message);
    return tk_fail(err, TK_NOT_FOUND,
                   "%s holds no kernel named like insts_256x4096x4096" BUILD ".txt, within %d folders", folder,
                   DEEPEST);
}
