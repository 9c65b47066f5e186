/* The manifest of a model in Ollama's format, which lists its layers. A layer's content is a blob, named by its
 * SHA-256. A store is a folder with manifests/HOST/NAMESPACE/MODEL/TAG and blobs/sha256-HEX. */
#ifndef TK_OLLAMA_MANIFEST_H
#define TK_OLLAMA_MANIFEST_H

#include <limits.h>

#include "hub/pull/listing.h"

enum { TK_MAX_MANIFEST_BYTES = 4 << 20, TK_MAX_MANIFEST_LAYERS = 64 };

typedef enum {
    TK_OLLAMA_OTHER, /* the config, and what troika has no use for */
    TK_OLLAMA_MODEL,
    TK_OLLAMA_PROJECTOR,
    TK_OLLAMA_ADAPTER,
    TK_OLLAMA_PARAMETERS,
    TK_OLLAMA_TEMPLATE,
    TK_OLLAMA_SYSTEM,
    TK_OLLAMA_MESSAGES,
    TK_OLLAMA_LICENSE,
} tk_ollama_layer_kind;

typedef struct {
    tk_ollama_layer_kind kind;
    char digest[TK_SHA256_DIGITS + 1]; /* only lower-case hex digits, so it is safe in a path */
    uint64_t size_bytes;
} tk_ollama_layer;

typedef struct {
    tk_ollama_layer layers[TK_MAX_MANIFEST_LAYERS + 1]; /* the config is last */
    int count;
    uint64_t size_bytes;               /* of all layers */
    char digest[TK_SHA256_DIGITS + 1]; /* of the manifest's own text */
} tk_ollama_manifest;

/* The result has a model layer. TK_UNSUPPORTED for a model that is not a GGUF file, such as one in Ollama's cloud. */
tk_status tk_ollama_manifest_parse(const char *text, size_t size_bytes, tk_ollama_manifest *out, tk_error *err);
tk_status tk_ollama_manifest_read(const char *path, tk_ollama_manifest *out, tk_error *err);

/* The last layer of that kind, as Ollama takes it; or NULL. */
const tk_ollama_layer *tk_ollama_manifest_find(const tk_ollama_manifest *manifest, tk_ollama_layer_kind kind);

/* Fails for a model that would give other answers here than in Ollama. */
tk_status tk_ollama_manifest_check(const tk_ollama_manifest *manifest, tk_error *err);

tk_status tk_ollama_blob_path(const char *store, const char *digest, char path[PATH_MAX], tk_error *err);

#endif
