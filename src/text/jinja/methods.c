/* The methods of dicts, lists, tuples and loops. */
#include "text/jinja/eval.h"

tkj_value tkj_refuse_change(tkj_context *ctx, const tkj_call *call)
{
    tkj_fail(ctx, TK_INVALID, "a template may not change a %s with '%s'", tkj_type_name(call->self),
             call->builtin->name);
}

/* Nothing can change the original, so it will do. */
static tkj_value copy(tkj_context *ctx, const tkj_call *call)
{
    (void)ctx;
    return call->self;
}

static tkj_value dict_get(tkj_context *ctx, const tkj_call *call)
{
    return tkj_or(tkj_dict_get(ctx, call->self.dict, call->arg[0]), tkj_or(call->arg[1], tkj_none()));
}

static tkj_value dict_view(tkj_context *ctx, const tkj_call *call)
{
    const tkj_dict *dict = call->self.dict;
    const tkj_kind kind = (tkj_kind)call->builtin->variant;
    if (kind == TKJ_ITEMS) return tkj_sequence(ctx, kind, tkj_dict_pairs(ctx, dict));
    tkj_value *items = kind == TKJ_KEYS ? dict->keys : dict->values;
    return tkj_sequence(ctx, kind, (tkj_list){.items = items, .count = dict->count});
}

static tkj_value list_index(tkj_context *ctx, const tkj_call *call)
{
    const tkj_value whole = {0};
    const size_t begin = tkj_slice(ctx, call->self, whole, tkj_or(call->arg[1], tkj_int(0)), whole).list->count;
    const size_t end = tkj_slice(ctx, call->self, whole, call->arg[2], whole).list->count;
    for (size_t i = begin; i < end; i++)
        if (tkj_equal(ctx, call->self.list->items[i], call->arg[0])) return tkj_int((int64_t)i);
    tkj_fail(ctx, TK_INVALID, "'index' did not find the item");
}

static tkj_value list_count(tkj_context *ctx, const tkj_call *call)
{
    int64_t count = 0;
    for (size_t i = 0; i < call->self.list->count; i++)
        count += tkj_equal(ctx, call->self.list->items[i], call->arg[0]);
    return tkj_int(count);
}

static const tkj_builtin dict_methods[] = {
    {"get", dict_get, 0, 1, {"", ""}},
    {"items", dict_view, TKJ_ITEMS, 0, {0}},
    {"keys", dict_view, TKJ_KEYS, 0, {0}},
    {"values", dict_view, TKJ_VALUES, 0, {0}},
    {"copy", copy, 0, 0, {0}},
    {"clear", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"pop", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"popitem", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"setdefault", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"update", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {.name = "fromkeys"},
    {0},
};

static const tkj_builtin sequence_methods[] = {
    {"index", list_index, 0, 1, {"", "", ""}},
    {"count", list_count, 0, 1, {""}},
    {0},
};

static const tkj_builtin list_methods[] = {
    {"copy", copy, 0, 0, {0}},
    {"append", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"clear", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"extend", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"insert", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"pop", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"remove", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"reverse", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {"sort", tkj_refuse_change, 0, TKJ_VARIADIC, {0}},
    {0},
};

static const tkj_builtin loop_methods[] = {
    {"cycle", tkj_loop_cycle, 0, TKJ_VARIADIC, {0}},
    {"changed", tkj_loop_changed, 0, TKJ_VARIADIC, {0}},
    {0},
};

const tkj_builtin *tkj_find_method(tkj_value self, const tkj_text *name)
{
    if (self.kind == TKJ_DICT) return tkj_find_in(dict_methods, name);
    if (self.kind == TKJ_STRING) return tkj_find_string_method(name);
    if (self.kind == TKJ_LOOP) return tkj_find_in(loop_methods, name);
    const tkj_builtin *method = tkj_is_indexed(self) ? tkj_find_in(sequence_methods, name) : NULL;
    return !method && self.kind == TKJ_LIST ? tkj_find_in(list_methods, name) : method;
}
