/* Unicode's normal forms and whitespace, on text that may hold broken bytes. */
#ifndef TK_TOKENIZER_UNICODE_H
#define TK_TOKENIZER_UNICODE_H

#include "text/tokenizer/span.h"

typedef enum { TK_NFC, TK_NFD, TK_NFKC, TK_NFKD } tk_normal_form;

/* Appends the span in a normal form, in O(n log n) steps. Broken bytes pass through. Running out of memory sets
 * `failed` in out->text. */
void tk_unicode_normalize(tk_text_span span, tk_normal_form form, tk_span_builder *out);

/* How many bytes at that end of the text are White_Space characters. */
size_t tk_unicode_leading_space(const char *text, size_t size);
size_t tk_unicode_trailing_space(const char *text, size_t size);

#endif
