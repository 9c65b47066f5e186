/* Finding a builtin and matching arguments to its parameters. */
#include "text/jinja/builtins.h"

const tkj_builtin *tkj_find_in(const tkj_builtin *table, const tkj_text *name)
{
    for (; table->name; table++)
        if (tkj_text_is(name, table->name)) return table;
    return NULL;
}

tkj_value tkj_bind(tkj_context *ctx, const tkj_builtin *builtin, tkj_value self)
{
    tkj_function *function = TKJ_NEW(ctx, tkj_function);
    *function = (tkj_function){builtin, self};
    return (tkj_value){.kind = TKJ_FUNCTION, .function = function};
}

void tkj_fail_unknown(tkj_context *ctx, const tkj_text *name, bool is_test)
{
    tkj_fail(ctx, TK_INVALID, "no %s is named '%.*s'", is_test ? "test" : "filter", TKJ_SHOW(name));
}

void tkj_fail_argument(tkj_context *ctx, const tkj_text *callee, const tkj_argument *unwanted)
{
    if (!unwanted->name) tkj_fail(ctx, TK_INVALID, "too many arguments for '%.*s'", TKJ_SHOW(callee));
    tkj_fail(ctx, TK_INVALID, "unexpected argument '%.*s' for '%.*s'", TKJ_SHOW(unwanted->name), TKJ_SHOW(callee));
}

static size_t find_parameter(const tkj_builtin *builtin, const tkj_text *name)
{
    size_t i = 0;
    while (i < TKJ_MAX_PARAMETERS && builtin->parameters[i] && !tkj_text_is(name, builtin->parameters[i])) i++;
    return i;
}

static void match_arguments(tkj_context *ctx, tkj_call *call)
{
    const tkj_builtin *builtin = call->builtin;
    for (size_t i = 0, position = 0; i < call->given.count; i++) {
        const tkj_argument *argument = &call->given.items[i];
        const size_t index = argument->name ? find_parameter(builtin, argument->name) : position++;
        if (index >= TKJ_MAX_PARAMETERS || !builtin->parameters[index] || call->arg[index].kind != TKJ_MISSING)
            tkj_fail_argument(ctx, tkj_literal(ctx, builtin->name), argument);
        call->arg[index] = argument->value;
    }
    for (int i = 0; i < builtin->n_required; i++)
        if (call->arg[i].kind == TKJ_MISSING) tkj_fail(ctx, TK_INVALID, "too few arguments for '%s'", builtin->name);
}

tkj_value tkj_invoke(tkj_context *ctx, const tkj_builtin *builtin, tkj_value self, tkj_arguments given)
{
    if (!builtin->run) tkj_fail(ctx, TK_UNSUPPORTED, "'%s' is not supported", builtin->name);
    tkj_spend(ctx, 1 + given.count);
    tkj_call call = {.builtin = builtin, .self = self, .given = given};
    if (builtin->n_required != TKJ_VARIADIC) match_arguments(ctx, &call);
    return builtin->run(ctx, &call);
}

tkj_list tkj_positional(tkj_context *ctx, tkj_arguments given)
{
    tkj_list list = {0};
    for (size_t i = 0; i < given.count; i++)
        if (!given.items[i].name) tkj_append(ctx, &list, given.items[i].value);
    return list;
}

tkj_value tkj_keywords(tkj_context *ctx, tkj_arguments given)
{
    const tkj_value keywords = tkj_new_dict(ctx, TKJ_DICT);
    for (size_t i = 0; i < given.count; i++)
        if (given.items[i].name)
            tkj_dict_set(ctx, keywords.dict, tkj_string(given.items[i].name), given.items[i].value);
    return keywords;
}
