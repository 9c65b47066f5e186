/* Finds a model's draft, and checks that it fits the model. It reads no weights. */
#ifndef TK_FIT_H
#define TK_FIT_H

#include "model/model.h"

typedef struct {
    const tk_model_file *file; /* NULL for no draft */
    tk_model_file *opened;     /* the same, for the caller to destroy; NULL if it is the model's own */
    tk_model_role role;
    int trained_context;
} tk_draft_file;

/* Opens the draft model or head at `path`. A failure says why it cannot draft for this model. */
tk_status tk_draft_open(const tk_model_file *model_file, const char *path, tk_draft_file *out, tk_error *err);

/* The model's own MTP layer, or else a head that fits it and lies beside it, or else none. */
tk_draft_file tk_draft_find_head(const tk_model_file *model_file);

/* Points an assistant's layers at the keys and values of the model that it fits, before its first pass. */
void tk_assistant_attach(tk_model *assistant, const tk_model *model);

#endif
