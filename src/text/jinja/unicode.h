/* Python's character classes and case mappings. */
#ifndef TK_JINJA_UNICODE_H
#define TK_JINJA_UNICODE_H

#include "text/jinja/text.h"

bool tkj_is_space(int32_t code);
bool tkj_is_line_break(int32_t code);
bool tkj_is_letter(int32_t code);
bool tkj_is_decimal(int32_t code);
bool tkj_is_alphanumeric(int32_t code);
bool tkj_is_printable(int32_t code);

typedef enum {
    TKJ_LOWER,
    TKJ_UPPER,
    TKJ_CAPITALIZE,
    TKJ_TITLE,       /* str.title: a word starts after any character without case */
    TKJ_TITLE_WORDS, /* the title filter: a word starts after a space, a hyphen or an opening bracket */
} tkj_case;

tkj_text *tkj_change_case(tkj_context *ctx, tkj_text *text, tkj_case to);

/* Whether `text` has letters with case, and all of them are in `wanted`: TKJ_LOWER or TKJ_UPPER. */
bool tkj_has_case(tkj_context *ctx, const tkj_text *text, tkj_case wanted);

#endif
