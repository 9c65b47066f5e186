/* Python's two kinds of string formatting. */
#ifndef TK_JINJA_FORMAT_H
#define TK_JINJA_FORMAT_H

#include "text/jinja/value.h"

tkj_value tkj_format_percent(tkj_context *ctx, tkj_value format, tkj_value values); /* format % values */
tkj_value tkj_format_braces(tkj_context *ctx, tkj_value format, tkj_list positional, const tkj_dict *keywords);

#endif
