/* About how many tokens a long text has, in a time that does not grow with it. */
#ifndef TK_ROUTE_ESTIMATE_H
#define TK_ROUTE_ESTIMATE_H

#include "text/tokenizer.h"

/* The size of the sample. A text no longer than this is as quickly counted. */
#define TK_ESTIMATE_BYTES 1280

/* Tokenizes pieces from all along the text, which is UTF-8 and longer than the sample. */
tk_status tk_estimate_tokens(const tk_tokenizer *tokenizer, const tk_buffer *text, int *n_tokens, tk_error *err);

#endif
