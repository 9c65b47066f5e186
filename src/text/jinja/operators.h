/* Python's operators, and attribute and item access as jinja2's sandbox allows them. */
#ifndef TK_JINJA_OPERATORS_H
#define TK_JINJA_OPERATORS_H

#include "text/jinja/value.h"

/* The parser takes ranges of these as its levels of precedence. */
typedef enum {
    TKJ_ADD,
    TKJ_SUBTRACT,
    TKJ_JOIN,
    TKJ_MULTIPLY,
    TKJ_DIVIDE,
    TKJ_FLOOR_DIVIDE,
    TKJ_MODULO,
    TKJ_POWER,
    TKJ_EQUAL,
    TKJ_NOT_EQUAL,
    TKJ_LESS,
    TKJ_LESS_OR_EQUAL,
    TKJ_GREATER,
    TKJ_GREATER_OR_EQUAL,
    TKJ_IN,
    TKJ_NOT_IN,
} tkj_operator;

extern const char *const tkj_operator_names[TKJ_NOT_IN + 1];

tkj_value tkj_calculate(tkj_context *ctx, tkj_operator op, tkj_value a, tkj_value b); /* TKJ_ADD to TKJ_POWER */
bool tkj_holds(tkj_context *ctx, tkj_operator op, tkj_value a, tkj_value b);          /* TKJ_EQUAL to TKJ_NOT_IN */
tkj_value tkj_apply_sign(tkj_context *ctx, tkj_operator op, tkj_value number);

/* `a.b` tries an attribute and then an item; `a['b']` the other way round. Either is undefined if both fail. */
tkj_value tkj_get_attribute(tkj_context *ctx, tkj_value object, tkj_value name);
tkj_value tkj_get_item(tkj_context *ctx, tkj_value object, tkj_value key);

/* Bounds may be missing or None. */
tkj_value tkj_slice(tkj_context *ctx, tkj_value object, tkj_value start, tkj_value stop, tkj_value step);

#endif
