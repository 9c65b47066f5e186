/* Turns a reply's tokens into its text as they come, and finds the stop string that ends it. Where the reply has
 * reasoning, stop strings are looked for only after it. */
#ifndef TK_DETOKENIZER_H
#define TK_DETOKENIZER_H

#include "engine/generate.h"
#include "text/stop.h"
#include "text/utf8.h"

typedef struct {
    tk_buffer text;     /* valid UTF-8; it runs on into the stop string */
    size_t clear_bytes; /* how much of it may be shown; this never shrinks */
    bool has_stopped;   /* a stop string starts there */

    /* Private. */
    const tk_tokenizer *tokenizer;
    const int32_t *markers;
    int n_markers;
    bool drops_space;
    tk_utf8_stream utf8;
    tk_stop *stop;
    tk_parser *parser; /* until the answer has begun */
    size_t answer_start, read_bytes;
} tk_detokenizer;

/* Borrows the tokenizer and the options' markers. It is freed after a failure too. */
tk_status tk_detokenizer_init(tk_detokenizer *self, const tk_tokenizer *tokenizer, const tk_generation_options *options,
                              tk_error *err);
void tk_detokenizer_free(tk_detokenizer *self);

/* A control token adds nothing unless it is a marker. The second is for a runtime that spells tokens itself. */
void tk_detokenizer_add_token(tk_detokenizer *self, int32_t token);
void tk_detokenizer_add_bytes(tk_detokenizer *self, const char *bytes, size_t size_bytes);

/* Brings the public fields up to date with what was added. With `is_last`, nothing is held back any longer. */
tk_status tk_detokenizer_update(tk_detokenizer *self, bool is_last, tk_error *err);

#endif
