/* Text that remembers, through every rewriting, which of its bytes a user wrote. */
#ifndef TK_TOKENIZER_SPAN_H
#define TK_TOKENIZER_SPAN_H

#include <string.h>

#include "base/buffer.h"

typedef struct {
    const char *data;
    const char *quoted; /* 1 or 0 for each byte; NULL where nobody will ask */
    size_t size;
    bool starts_prompt;
} tk_text_span;

/* Start from {0}. `quoted` is filled only from spans that have it. */
typedef struct {
    tk_buffer text, quoted;
} tk_span_builder;

static inline tk_text_span tk_span_slice(tk_text_span span, size_t begin, size_t end)
{
    return (tk_text_span){span.data + begin, span.quoted ? span.quoted + begin : NULL, end - begin,
                          span.starts_prompt && begin == 0};
}

static inline void tk_span_copy(tk_span_builder *out, tk_text_span span)
{
    tk_buffer_append(&out->text, span.data, span.size);
    if (span.quoted) tk_buffer_append(&out->quoted, span.quoted, span.size);
}

/* Appends `data` in place of `old`. It is quoted if any of `old` was. */
static inline void tk_span_substitute(tk_span_builder *out, tk_text_span old, const char *data, size_t size)
{
    tk_buffer_append(&out->text, data, size);
    if (!old.quoted) return;
    const char quoted = memchr(old.quoted, 1, old.size) ? 1 : 0;
    for (size_t i = 0; i < size; i++) tk_buffer_append(&out->quoted, &quoted, 1);
}

#endif
