/* The string methods that filters are built on. */
#ifndef TK_JINJA_STRING_METHODS_H
#define TK_JINJA_STRING_METHODS_H

#include "text/jinja/builtins.h"

enum { TKJ_LEFT = 1, TKJ_RIGHT = 2, TKJ_BOTH = TKJ_LEFT | TKJ_RIGHT };

/* Rows of both tables. They turn `self` into a string first, as a filter must. */
tkj_value tkj_strip_method(tkj_context *ctx, const tkj_call *call); /* variant: the sides */
tkj_value tkj_pad_method(tkj_context *ctx, const tkj_call *call);   /* variant: the sides */
tkj_value tkj_case_method(tkj_context *ctx, const tkj_call *call);  /* variant: a tkj_case */

/* Without `chars`, strips whitespace. */
tkj_text *tkj_strip(tkj_context *ctx, tkj_text *text, const tkj_text *chars, int sides);

/* A negative `limit` is none. */
tkj_text *tkj_replace(tkj_context *ctx, tkj_text *text, const tkj_text *old, const tkj_text *new_text, int64_t limit);
tkj_list tkj_split(tkj_context *ctx, tkj_value string, const tkj_text *separator, int64_t limit, int from_side);
tkj_list tkj_split_lines(tkj_context *ctx, tkj_value string, bool keep_ends);

#endif
