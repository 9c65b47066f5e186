/* Text on its way to the tokenizer, remembering which parts a user wrote. */
#ifndef TK_PROMPT_H
#define TK_PROMPT_H

#include "base/buffer.h"
#include "base/memory.h"

typedef struct {
    size_t begin, end;
} tk_byte_range;

/* Start from {0}. */
typedef struct {
    tk_buffer text;
    /* Sorted and disjoint. A control token's spelling that overlaps one of these stays text. */
    tk_byte_range *quoted;
    size_t n_quoted, quoted_capacity;
} tk_prompt;

static inline void tk_prompt_free(tk_prompt *prompt)
{
    tk_buffer_free(&prompt->text);
    tk_free(prompt->quoted);
    *prompt = (tk_prompt){0};
}

#endif
