/* A sequence as the forward pass sees it: its tokens, and the pages that hold their keys and values. */
#ifndef TK_SEQUENCE_H
#define TK_SEQUENCE_H

#include "engine/engine.h"
#include "state/kv.h"

struct tk_sequence {
    tk_engine *engine;
    tk_kv_pages kv;
    int32_t *tokens;
    size_t token_capacity;
    int length;
    int exact_length; /* the leading tokens whose state has the CPU's own bits: no accelerator or K split made it */
};

/* Makes the next n_more positions writable. Truncating to the present length undoes it. */
tk_status tk_sequence_reserve(tk_sequence *sequence, int n_more, tk_error *err);

/* Appends tokens whose state a pass has written. */
void tk_sequence_commit(tk_sequence *sequence, const int32_t *tokens, int n_tokens, bool exact);

#endif
