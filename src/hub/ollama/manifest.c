#include "hub/ollama/manifest.h"

#include <string.h>

#include "base/file.h"
#include "base/util.h"
#include "file/json.h"
#include "file/json_value.h"
#include "file/store/write.h"
#include "hub/pull/digest.h"

#define MEDIA_PREFIX "application/vnd.ollama.image."
#define MAX_LAYER_BYTES ((json_int_t)1 << 44)

static tk_ollama_layer_kind read_kind(const json_t *layer)
{
    static const struct {
        const char *media_type;
        tk_ollama_layer_kind kind;
    } kinds[] = {
        {MEDIA_PREFIX "model", TK_OLLAMA_MODEL},       {MEDIA_PREFIX "projector", TK_OLLAMA_PROJECTOR},
        {MEDIA_PREFIX "adapter", TK_OLLAMA_ADAPTER},   {MEDIA_PREFIX "params", TK_OLLAMA_PARAMETERS},
        {MEDIA_PREFIX "template", TK_OLLAMA_TEMPLATE}, {MEDIA_PREFIX "prompt", TK_OLLAMA_TEMPLATE},
        {MEDIA_PREFIX "system", TK_OLLAMA_SYSTEM},     {MEDIA_PREFIX "messages", TK_OLLAMA_MESSAGES},
        {MEDIA_PREFIX "license", TK_OLLAMA_LICENSE},
    };
    for (size_t i = 0; i < TK_COUNT(kinds); i++)
        if (tk_value_says(json_object_get(layer, "mediaType"), kinds[i].media_type)) return kinds[i].kind;
    return TK_OLLAMA_OTHER;
}

static tk_status add_layer(tk_ollama_manifest *manifest, const json_t *value, tk_ollama_layer_kind kind, tk_error *err)
{
    const json_t *digest = json_object_get(value, "digest"), *size = json_object_get(value, "size");
    const char *text = json_string_value(digest);
    const size_t prefix_bytes = strlen("sha256:");
    if (json_string_length(digest) != prefix_bytes + TK_SHA256_DIGITS ||
        (strncmp(text, "sha256:", prefix_bytes) != 0 && strncmp(text, "sha256-", prefix_bytes) != 0) ||
        strspn(text + prefix_bytes, "0123456789abcdef") != TK_SHA256_DIGITS)
        return tk_fail(err, TK_INVALID, "the digest of layer %d is not sha256: and 64 hex digits", manifest->count + 1);
    if (!json_is_integer(size) || json_integer_value(size) < 0 || json_integer_value(size) > MAX_LAYER_BYTES)
        return tk_fail(err, TK_INVALID, "the size of layer %d is not a count of bytes up to 16 TiB",
                       manifest->count + 1);
    tk_ollama_layer *layer = &manifest->layers[manifest->count++];
    *layer = (tk_ollama_layer){.kind = kind, .size_bytes = (uint64_t)json_integer_value(size)};
    memcpy(layer->digest, text + prefix_bytes, TK_SHA256_DIGITS);
    manifest->size_bytes += layer->size_bytes;
    return TK_OK;
}

static tk_status read_layers(const json_t *root, tk_ollama_manifest *out, tk_error *err)
{
    const json_t *layers = json_object_get(root, "layers"), *config = json_object_get(root, "config");
    if (json_integer_value(json_object_get(root, "schemaVersion")) != 2)
        return tk_fail(err, TK_INVALID, "its schemaVersion is not 2");
    const size_t count = json_array_size(layers);
    bool has_model = false;
    for (size_t i = 0; i < count; i++) has_model |= read_kind(json_array_get(layers, i)) == TK_OLLAMA_MODEL;
    if (!has_model) return tk_fail(err, TK_UNSUPPORTED, "it lists no GGUF file, and troika runs no other kind from it");
    if (count > TK_MAX_MANIFEST_LAYERS)
        return tk_fail(err, TK_LIMIT, "it has %zu layers; the limit is %d", count, TK_MAX_MANIFEST_LAYERS);
    for (size_t i = 0; i < count; i++)
        TK_TRY(add_layer(out, json_array_get(layers, i), read_kind(json_array_get(layers, i)), err));
    return json_string_length(json_object_get(config, "digest")) ? add_layer(out, config, TK_OLLAMA_OTHER, err) : TK_OK;
}

tk_status tk_ollama_manifest_parse(const char *text, size_t size_bytes, tk_ollama_manifest *out, tk_error *err)
{
    *out = (tk_ollama_manifest){0};
    if (size_bytes > TK_MAX_MANIFEST_BYTES)
        return tk_fail(err, TK_LIMIT, "the manifest is over the limit of %d bytes", TK_MAX_MANIFEST_BYTES);
    json_t *root = NULL;
    tk_status status = tk_json_parse(text, size_bytes, &root, err);
    if (status == TK_OK) status = read_layers(root, out, err);
    json_decref(root);
    if (status != TK_OK) return tk_fail_within(err, status, "the manifest");
    tk_hub_sha256(text, size_bytes, out->digest);
    return TK_OK;
}

tk_status tk_ollama_manifest_read(const char *path, tk_ollama_manifest *out, tk_error *err)
{
    tk_buffer text = {0};
    tk_status status = tk_file_read(path, TK_MAX_MANIFEST_BYTES, &text, err);
    if (status == TK_OK) status = tk_ollama_manifest_parse(tk_buffer_text(&text), text.size, out, err);
    tk_buffer_free(&text);
    return status;
}

const tk_ollama_layer *tk_ollama_manifest_find(const tk_ollama_manifest *manifest, tk_ollama_layer_kind kind)
{
    for (int i = manifest->count - 1; i >= 0; i--)
        if (manifest->layers[i].kind == kind) return &manifest->layers[i];
    return NULL;
}

tk_status tk_ollama_manifest_check(const tk_ollama_manifest *manifest, tk_error *err)
{
    if (!tk_ollama_manifest_find(manifest, TK_OLLAMA_ADAPTER)) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED, "it has an adapter, which troika cannot apply: merge that into the model");
}

tk_status tk_ollama_blob_path(const char *store, const char *digest, char path[PATH_MAX], tk_error *err)
{
    return tk_store_path(path, err, "%s/blobs/sha256-%s", store, digest);
}
