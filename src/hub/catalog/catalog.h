/* The models that are stored on this machine, by name.
 *
 * A name is only ever compared with those of the models that are found, and never made into a path. So whoever chooses
 * the name can reach no other file. Nothing here opens a model or a connection, and any thread may call it. */
#ifndef TK_CATALOG_H
#define TK_CATALOG_H

#include <jansson.h>

#include "hub/pull/listing.h"

/* Of two models with one name, the earlier here is the one that counts. */
typedef enum {
    TK_ORIGIN_PATH,         /* named by its path, and in no catalog */
    TK_ORIGIN_COPY,         /* ours: another model's files under a new name */
    TK_ORIGIN_FOLDER,       /* --models-dir */
    TK_ORIGIN_REGISTRY,     /* ours: pulled from Ollama's registry */
    TK_ORIGIN_OLLAMA_STORE, /* Ollama's own, which is only read */
    TK_ORIGIN_HUB,          /* ours: pulled from Hugging Face */
    TK_ORIGIN_HUB_CACHE,    /* that of Hugging Face's client, which is only read */
} tk_origin;

const char *tk_origin_name(tk_origin origin);

static inline bool tk_origin_is_ours(tk_origin origin)
{
    return origin == TK_ORIGIN_COPY || origin == TK_ORIGIN_REGISTRY || origin == TK_ORIGIN_HUB;
}

/* Owns its strings. */
typedef struct {
    char *name;           /* valid UTF-8 */
    char *path;           /* a GGUF file or a Hugging Face folder */
    char *projector_path; /* the image tower that its manifest or copy names; or NULL */
    char *record;         /* what gives it the name: a manifest, or the folder of a copy or a repository; or NULL */
    tk_origin origin;
    int rank; /* among the quants of one repository; lower is a better default */
    uint64_t size_bytes;
    int64_t modified_s;
    char digest[TK_SHA256_DIGITS + 1]; /* changes whenever the model does; that of the manifest, if it has one */
} tk_stored_model;

void tk_stored_model_free(tk_stored_model *model); /* accepts {0}, and leaves that */

/* For a model that the user gave by its path. */
tk_status tk_stored_model_at(const char *name, const char *path, tk_stored_model *out, tk_error *err);

typedef struct {
    tk_stored_model *items;
    size_t count, capacity;
} tk_catalog;

/* Newest first. `models_dir` may be NULL. What cannot be read is left out. Free the result after a failure too. */
tk_status tk_catalog_list(const char *models_dir, tk_catalog *out, tk_error *err);
void tk_catalog_free(tk_catalog *catalog);

/* In any letter case, and with or without ":latest". A repository's name without a quant gives its best one.
 * TK_NOT_FOUND if there is none. */
tk_status tk_catalog_find(const char *models_dir, const char *name, tk_stored_model *out, tk_error *err);

/* Whether two names differ only in those two ways. */
bool tk_names_match(const char *name, const char *other);

#endif
