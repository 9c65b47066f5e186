/* The tests that follow `is`. */
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

#define KIND(name) (1 << TKJ_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT))
#define CALLABLES (KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION))

static tkj_value is_of_kind(tkj_context *ctx, const tkj_call *call)
{
    (void)ctx;
    return tkj_bool(call->builtin->variant & 1 << call->self.kind);
}

static tkj_value is_iterable(tkj_context *ctx, const tkj_call *call)
{
    (void)ctx;
    return tkj_bool(tkj_is_iterable(call->self));
}

static tkj_value is_boolean(tkj_context *ctx, const tkj_call *call)
{
    (void)ctx;
    return tkj_bool(call->self.kind == TKJ_BOOL && call->self.integer == call->builtin->variant);
}

static tkj_value is_escaped(tkj_context *ctx, const tkj_call *call)
{
    (void)ctx;
    return tkj_bool(call->self.safe);
}

static tkj_value is_same(tkj_context *ctx, const tkj_call *call)
{
    (void)ctx;
    const tkj_value a = call->self, b = call->arg[0];
    if (a.kind != b.kind || a.kind == TKJ_UNDEFINED) return tkj_bool(false);
    return tkj_bool(a.kind == TKJ_NONE || (tkj_is_number(a) ? a.integer == b.integer : a.list == b.list));
}

static tkj_value has_remainder(tkj_context *ctx, const tkj_call *call)
{
    const tkj_value remainder = tkj_calculate(ctx, TKJ_MODULO, call->self, tkj_or(call->arg[0], tkj_int(2)));
    return tkj_bool(tkj_equal(ctx, remainder, tkj_int(call->builtin->variant)));
}

static tkj_value has_case(tkj_context *ctx, const tkj_call *call)
{
    return tkj_bool(tkj_has_case(ctx, tkj_str(ctx, call->self), (tkj_case)call->builtin->variant));
}

static tkj_value is_related(tkj_context *ctx, const tkj_call *call)
{
    return tkj_bool(tkj_holds(ctx, (tkj_operator)call->builtin->variant, call->self, call->arg[0]));
}

static tkj_value names_filter(tkj_context *ctx, const tkj_call *call)
{
    return tkj_bool(call->self.kind == TKJ_STRING && tkj_find_filter(tkj_as_text(ctx, call->self)));
}

static tkj_value names_test(tkj_context *ctx, const tkj_call *call)
{
    return tkj_bool(call->self.kind == TKJ_STRING && tkj_find_test(tkj_as_text(ctx, call->self)));
}

const tkj_builtin *tkj_find_test(const tkj_text *name)
{
    static const tkj_builtin tests[] = {
        {"defined", is_of_kind, ~KIND(UNDEFINED), 0, {0}},
        {"undefined", is_of_kind, KIND(UNDEFINED), 0, {0}},
        {"none", is_of_kind, KIND(NONE), 0, {0}},
        {"boolean", is_of_kind, KIND(BOOL), 0, {0}},
        {"integer", is_of_kind, KIND(INT), 0, {0}},
        {"float", is_of_kind, KIND(FLOAT), 0, {0}},
        {"number", is_of_kind, KIND(BOOL) | KIND(INT) | KIND(FLOAT), 0, {0}},
        {"string", is_of_kind, KIND(STRING), 0, {0}},
        {"mapping", is_of_kind, KIND(DICT), 0, {0}},
        {"sequence", is_of_kind, SEQUENCES, 0, {0}},
        {"callable", is_of_kind, CALLABLES, 0, {0}},
        {"iterable", is_iterable, 0, 0, {0}},
        {"true", is_boolean, true, 0, {0}},
        {"false", is_boolean, false, 0, {0}},
        {"escaped", is_escaped, 0, 0, {0}},
        {"sameas", is_same, 0, 1, {"other"}},
        {"even", has_remainder, 0, 0, {0}},
        {"odd", has_remainder, 1, 0, {0}},
        {"divisibleby", has_remainder, 0, 1, {"num"}},
        {"lower", has_case, TKJ_LOWER, 0, {0}},
        {"upper", has_case, TKJ_UPPER, 0, {0}},
        {"filter", names_filter, 0, 0, {0}},
        {"test", names_test, 0, 0, {0}},
        {"in", is_related, TKJ_IN, 1, {"seq"}},
        {"==", is_related, TKJ_EQUAL, 1, {""}},
        {"eq", is_related, TKJ_EQUAL, 1, {""}},
        {"equalto", is_related, TKJ_EQUAL, 1, {""}},
        {"!=", is_related, TKJ_NOT_EQUAL, 1, {""}},
        {"ne", is_related, TKJ_NOT_EQUAL, 1, {""}},
        {"<", is_related, TKJ_LESS, 1, {""}},
        {"lt", is_related, TKJ_LESS, 1, {""}},
        {"lessthan", is_related, TKJ_LESS, 1, {""}},
        {"<=", is_related, TKJ_LESS_OR_EQUAL, 1, {""}},
        {"le", is_related, TKJ_LESS_OR_EQUAL, 1, {""}},
        {">", is_related, TKJ_GREATER, 1, {""}},
        {"gt", is_related, TKJ_GREATER, 1, {""}},
        {"greaterthan", is_related, TKJ_GREATER, 1, {""}},
        {">=", is_related, TKJ_GREATER_OR_EQUAL, 1, {""}},
        {"ge", is_related, TKJ_GREATER_OR_EQUAL, 1, {""}},
        {0},
    };
    return tkj_find_in(tests, name);
}
