/* What a model's headers say about it, for lists of models. */
#ifndef TK_FACTS_H
#define TK_FACTS_H

#include "file/model_file.h"
#include "hub/catalog/catalog.h"

typedef struct {
    bool is_gguf;
    bool runs;                /* otherwise the rest is empty */
    bool generates;           /* it writes text */
    bool sees;                /* it takes images. This is no matter of its own headers, so the caller sets it. */
    const char *architecture; /* static, as is the next */
    const char *weight_type;  /* that of most of its weights */
    int64_t n_parameters;
    int trained_context, n_layers, n_vocab, width;
} tk_model_facts;

/* Fails, saying why, unless it is a model that troika runs. `out` is filled in either way. */
tk_status tk_model_facts_read(const tk_model_file *model_file, tk_model_facts *out, tk_error *err);

/* The same for a path. The model does not run if it cannot be opened. */
tk_model_facts tk_model_facts_at(const char *path);

/* Hugging Face's cache holds models of every kind, so of those only the ones that run are listed. */
static inline bool tk_is_listed(const tk_stored_model *stored, const tk_model_facts *facts)
{
    return facts->runs || stored->origin != TK_ORIGIN_HUB_CACHE;
}

#endif
