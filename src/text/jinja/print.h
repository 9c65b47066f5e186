/* Values as text: Python's str, repr and json.dumps. Quoted bytes stay quoted, and so do their escapes. */
#ifndef TK_JINJA_PRINT_H
#define TK_JINJA_PRINT_H

#include "text/jinja/value.h"

void tkj_write_str(tkj_context *ctx, tkj_value value);
void tkj_write_repr(tkj_context *ctx, tkj_value value);
void tkj_write_char_escape(tkj_context *ctx, int32_t code, bool quoted); /* \xe9, \u2603 or \U0001f600 */

tkj_value tkj_stringify(tkj_context *ctx, tkj_value value); /* a string comes back as it is */
tkj_text *tkj_str(tkj_context *ctx, tkj_value value);       /* flat */
tkj_value tkj_escape_html(tkj_context *ctx, tkj_value value);

typedef struct {
    const tkj_text *indent; /* NULL for one line */
    const tkj_text *item_separator, *key_separator;
    bool ensure_ascii, sort_keys;
} tkj_json_style;

void tkj_write_json(tkj_context *ctx, tkj_value value, const tkj_json_style *style);

#endif
