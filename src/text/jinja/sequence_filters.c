/* The filters on lists, dicts and other iterables. */
#include "text/jinja/print.h"
#include "text/jinja/string_methods.h"
#include "text/jinja/unicode.h"

/* An `attribute` argument as a list of keys: "a.0" is ['a', 0]. */
static tkj_list parse_path(tkj_context *ctx, tkj_value attribute)
{
    tkj_list path = {0};
    if (attribute.kind != TKJ_STRING) {
        if (tkj_is_given(attribute)) tkj_append(ctx, &path, attribute);
        return path;
    }
    path = tkj_split(ctx, attribute, tkj_literal(ctx, "."), -1, TKJ_LEFT);
    for (size_t i = 0; i < path.count; i++) {
        const tkj_text *key = path.items[i].text;
        int64_t index = 0;
        size_t digits = 0;
        while (digits < TK_MIN(key->size, 18) && key->bytes[digits] >= '0' && key->bytes[digits] <= '9')
            index = index * 10 + (key->bytes[digits++] - '0');
        if (digits && digits == key->size) path.items[i] = tkj_int(index);
    }
    return path;
}

static tkj_value follow(tkj_context *ctx, tkj_value item, tkj_list path, tkj_value fallback)
{
    tkj_spend(ctx, 1 + path.count);
    for (size_t i = 0; i < path.count; i++) {
        item = tkj_get_item(ctx, item, path.items[i]);
        if (item.kind == TKJ_UNDEFINED && tkj_is_given(fallback)) item = fallback;
    }
    return item;
}

/* The attribute of each item, with strings in lower case if `ignore_case`. */
static tkj_list keys_of(tkj_context *ctx, tkj_list items, tkj_value attribute, bool ignore_case)
{
    const tkj_list path = parse_path(ctx, attribute), keys = tkj_new_list(ctx, items.count);
    for (size_t i = 0; i < items.count; i++) {
        tkj_value key = follow(ctx, items.items[i], path, tkj_none());
        if (ignore_case && key.kind == TKJ_STRING) key.text = tkj_change_case(ctx, tkj_as_text(ctx, key), TKJ_LOWER);
        keys.items[i] = key;
    }
    return keys;
}

static tkj_value length(tkj_context *ctx, const tkj_call *call)
{
    return tkj_int((int64_t)tkj_length(ctx, call->self));
}

static tkj_value to_list(tkj_context *ctx, const tkj_call *call)
{
    return tkj_sequence(ctx, TKJ_LIST, tkj_iterate(ctx, call->self));
}

static tkj_value first(tkj_context *ctx, const tkj_call *call)
{
    if (call->self.kind == TKJ_STRING) return tkj_get_item(ctx, tkj_string(call->self.text), tkj_int(0));
    const tkj_list items = tkj_iterate(ctx, call->self);
    if (!items.count) return tkj_undefined(NULL);
    if (call->self.kind == TKJ_GENERATOR)
        call->self.generator->unread = (tkj_list){.items = items.items + 1, .count = items.count - 1};
    return items.items[0];
}

static tkj_value last(tkj_context *ctx, const tkj_call *call)
{
    if (call->self.kind == TKJ_STRING) return tkj_get_item(ctx, call->self, tkj_int(-1));
    if (call->self.kind == TKJ_GENERATOR) tkj_fail_type(ctx, "a list", call->self);
    const tkj_list items = tkj_iterate(ctx, call->self);
    return items.count ? items.items[items.count - 1] : tkj_undefined(NULL);
}

static tkj_value reverse(tkj_context *ctx, const tkj_call *call)
{
    if (call->self.kind == TKJ_STRING) return tkj_slice(ctx, call->self, tkj_none(), tkj_none(), tkj_int(-1));
    const tkj_list reversed = tkj_reversed(ctx, tkj_iterate(ctx, call->self));
    if (call->self.kind == TKJ_GENERATOR) return tkj_sequence(ctx, TKJ_LIST, reversed);
    const tkj_value result = {.kind = TKJ_GENERATOR, .generator = TKJ_NEW(ctx, tkj_generator)};
    result.generator->unread = reversed;
    return result;
}

static tkj_value join(tkj_context *ctx, const tkj_call *call)
{
    const tkj_list items = tkj_iterate(ctx, call->self), path = parse_path(ctx, call->arg[1]);
    const tkj_text *separator = tkj_str(ctx, tkj_or(call->arg[0], tkj_undefined(NULL)));
    const size_t draft = tkj_begin(ctx);
    for (size_t i = 0; i < items.count; i++) {
        if (i) tkj_write(ctx, separator);
        tkj_write_str(ctx, follow(ctx, items.items[i], path, tkj_none()));
    }
    return tkj_string(tkj_end(ctx, draft));
}

static tkj_value sum(tkj_context *ctx, const tkj_call *call)
{
    const tkj_list terms = keys_of(ctx, tkj_iterate(ctx, call->self), call->arg[0], false);
    tkj_value total = tkj_or(call->arg[1], tkj_int(0));
    if (total.kind == TKJ_STRING) tkj_fail_type(ctx, "a number or list to start from", total);
    for (size_t i = 0; i < terms.count; i++) total = tkj_calculate(ctx, TKJ_ADD, total, terms.items[i]);
    return total;
}

static tkj_value extreme(tkj_context *ctx, const tkj_call *call)
{
    const tkj_list items = tkj_iterate(ctx, call->self);
    const tkj_list keys = keys_of(ctx, items, call->arg[1], !tkj_truth(call->arg[0]));
    size_t best = 0;
    for (size_t i = 1; i < items.count; i++)
        if (tkj_compare(ctx, keys.items[i], keys.items[best]) == (tkj_order)call->builtin->variant) best = i;
    return items.count ? items.items[best] : tkj_undefined(NULL);
}

/* An item's key is a list, with a value for each attribute in "a,b". */
static tkj_value sort(tkj_context *ctx, const tkj_call *call)
{
    tkj_value attribute = call->arg[2];
    const tkj_list attributes = attribute.kind == TKJ_STRING
                                    ? tkj_split(ctx, attribute, tkj_literal(ctx, ","), -1, TKJ_LEFT)
                                    : (tkj_list){.items = &attribute, .count = 1};
    const tkj_list items = tkj_iterate(ctx, call->self), keys = tkj_new_list(ctx, items.count);
    for (size_t i = 0; i < items.count; i++)
        keys.items[i] = tkj_sequence(ctx, TKJ_LIST, tkj_new_list(ctx, attributes.count));
    for (size_t a = 0; a < attributes.count; a++) {
        const tkj_list column = keys_of(ctx, items, attributes.items[a], !tkj_truth(call->arg[1]));
        for (size_t i = 0; i < items.count; i++) keys.items[i].list->items[a] = column.items[i];
    }
    return tkj_sequence(ctx, TKJ_LIST, tkj_sort(ctx, items, keys.items, tkj_as_flag(ctx, call->arg[0])));
}

static tkj_value dictsort(tkj_context *ctx, const tkj_call *call)
{
    if (call->self.kind != TKJ_DICT) tkj_fail_type(ctx, "a dict", call->self);
    const tkj_text *by = call->arg[1].kind == TKJ_MISSING ? NULL : tkj_as_text(ctx, call->arg[1]);
    const bool by_value = by && tkj_text_is(by, "value");
    if (by && !by_value && !tkj_text_is(by, "key")) tkj_fail(ctx, TK_INVALID, "'dictsort' sorts by key or value");
    const tkj_list pairs = tkj_dict_pairs(ctx, call->self.dict);
    const tkj_list keys = keys_of(ctx, pairs, tkj_int(by_value), !tkj_truth(call->arg[0]));
    return tkj_sequence(ctx, TKJ_LIST, tkj_sort(ctx, pairs, keys.items, tkj_as_flag(ctx, call->arg[2])));
}

/* The rest return generators. Each is written as the function that produces all the items. */

enum { KEEP_FAILING = 1, BY_ATTRIBUTE = 2 };

static tkj_list produce_items(tkj_context *ctx, const void *source)
{
    const tkj_value dict = ((const tkj_call *)source)->self;
    if (dict.kind == TKJ_UNDEFINED) return (tkj_list){0};
    if (dict.kind != TKJ_DICT) tkj_fail_type(ctx, "a dict", dict);
    return tkj_dict_pairs(ctx, dict.dict);
}

static tkj_list produce_unique(tkj_context *ctx, const void *source)
{
    const tkj_call *call = source;
    const tkj_list items = tkj_iterate(ctx, call->self);
    const tkj_list keys = keys_of(ctx, items, call->arg[1], !tkj_truth(call->arg[0]));
    tkj_dict seen = {0};
    for (size_t i = 0; i < items.count; i++)
        if (tkj_dict_get(ctx, &seen, keys.items[i]).kind == TKJ_MISSING)
            tkj_dict_set(ctx, &seen, keys.items[i], items.items[i]);
    return (tkj_list){.items = seen.values, .count = seen.count};
}

static tkj_list produce_batches(tkj_context *ctx, const void *source)
{
    const tkj_call *call = source;
    const tkj_list items = tkj_iterate(ctx, call->self);
    const int64_t size = tkj_as_int(ctx, call->arg[0]);
    if (size < 1) tkj_fail(ctx, TK_UNSUPPORTED, "'batch' needs a positive size");
    tkj_list batches = {0};
    for (size_t begin = 0; begin < items.count; begin += (size_t)size) {
        const size_t left = items.count - begin;
        const tkj_list batch =
            tkj_new_list(ctx, tkj_is_given(call->arg[1]) ? (size_t)size : TK_MIN((size_t)size, left));
        for (size_t i = 0; i < batch.count; i++) batch.items[i] = i < left ? items.items[begin + i] : call->arg[1];
        tkj_append(ctx, &batches, tkj_sequence(ctx, TKJ_LIST, batch));
    }
    return batches;
}

static tkj_value shift(tkj_context *ctx, const tkj_call *call, tkj_arguments *rest)
{
    if (!rest->count || rest->items->name) tkj_fail(ctx, TK_INVALID, "too few arguments for '%s'", call->builtin->name);
    rest->count--;
    return rest->items++->value;
}

static const tkj_builtin *shift_builtin(tkj_context *ctx, const tkj_call *call, tkj_arguments *rest, bool is_test)
{
    const tkj_text *name = tkj_as_text(ctx, shift(ctx, call, rest));
    const tkj_builtin *builtin = is_test ? tkj_find_test(name) : tkj_find_filter(name);
    if (!builtin) tkj_fail_unknown(ctx, name, is_test);
    return builtin;
}

static tkj_value map_attribute(tkj_context *ctx, const tkj_call *call)
{
    const tkj_list items = tkj_iterate(ctx, call->self), path = parse_path(ctx, call->arg[0]);
    const tkj_list mapped = tkj_new_list(ctx, items.count);
    for (size_t i = 0; i < items.count; i++) mapped.items[i] = follow(ctx, items.items[i], path, call->arg[1]);
    return tkj_sequence(ctx, TKJ_LIST, mapped);
}

static tkj_list produce_mapped(tkj_context *ctx, const void *source)
{
    static const tkj_builtin by_attribute = {"map", map_attribute, 0, 1, {"attribute", "default"}};
    const tkj_call *call = source;
    if (!tkj_truth(call->self)) return (tkj_list){0};
    tkj_arguments rest = call->given;
    if (rest.count && rest.items->name) return *tkj_invoke(ctx, &by_attribute, call->self, rest).list;
    const tkj_builtin *filter = shift_builtin(ctx, call, &rest, false);
    const tkj_list items = tkj_iterate(ctx, call->self), mapped = tkj_new_list(ctx, items.count);
    for (size_t i = 0; i < items.count; i++) mapped.items[i] = tkj_invoke(ctx, filter, items.items[i], rest);
    return mapped;
}

static tkj_list produce_selected(tkj_context *ctx, const void *source)
{
    const tkj_call *call = source;
    tkj_list selected = {0};
    if (!tkj_truth(call->self)) return selected;
    tkj_arguments rest = call->given;
    const tkj_list path = parse_path(ctx, call->builtin->variant & BY_ATTRIBUTE ? shift(ctx, call, &rest) : tkj_none());
    const tkj_builtin *test = rest.count ? shift_builtin(ctx, call, &rest, true) : NULL;
    const tkj_list items = tkj_iterate(ctx, call->self);
    for (size_t i = 0; i < items.count; i++) {
        const tkj_value subject = follow(ctx, items.items[i], path, tkj_none());
        const bool passes = tkj_truth(test ? tkj_invoke(ctx, test, subject, rest) : subject);
        if (passes != (call->builtin->variant & KEEP_FAILING)) tkj_append(ctx, &selected, items.items[i]);
    }
    return selected;
}

static tkj_value defer(tkj_context *ctx, const tkj_call *call, tkj_list (*produce)(tkj_context *, const void *))
{
    tkj_call *kept = TKJ_NEW(ctx, tkj_call);
    *kept = *call;
    kept->given.items = tkj_allocate(ctx, call->given.count, sizeof(tkj_argument));
    for (size_t i = 0; i < call->given.count; i++) kept->given.items[i] = call->given.items[i];
    const tkj_value result = {.kind = TKJ_GENERATOR, .generator = TKJ_NEW(ctx, tkj_generator)};
    *result.generator = (tkj_generator){.produce = produce, .source = kept};
    return result;
}

static tkj_value pairs(tkj_context *ctx, const tkj_call *call)
{
    return defer(ctx, call, produce_items);
}

static tkj_value unique(tkj_context *ctx, const tkj_call *call)
{
    return defer(ctx, call, produce_unique);
}

static tkj_value batches(tkj_context *ctx, const tkj_call *call)
{
    return defer(ctx, call, produce_batches);
}

static tkj_value map(tkj_context *ctx, const tkj_call *call)
{
    return defer(ctx, call, produce_mapped);
}

static tkj_value choose(tkj_context *ctx, const tkj_call *call)
{
    return defer(ctx, call, produce_selected);
}

const tkj_builtin *tkj_find_sequence_filter(const tkj_text *name)
{
    static const tkj_builtin filters[] = {
        {"length", length, 0, 0, {0}},
        {"count", length, 0, 0, {0}},
        {"list", to_list, 0, 0, {0}},
        {"first", first, 0, 0, {0}},
        {"last", last, 0, 0, {0}},
        {"reverse", reverse, 0, 0, {0}},
        {"join", join, 0, 0, {"d", "attribute"}},
        {"sum", sum, 0, 0, {"attribute", "start"}},
        {"min", extreme, TKJ_BEFORE, 0, {"case_sensitive", "attribute"}},
        {"max", extreme, TKJ_AFTER, 0, {"case_sensitive", "attribute"}},
        {"sort", sort, 0, 0, {"reverse", "case_sensitive", "attribute"}},
        {"dictsort", dictsort, 0, 0, {"case_sensitive", "by", "reverse"}},
        {"items", pairs, 0, 0, {0}},
        {"unique", unique, 0, 0, {"case_sensitive", "attribute"}},
        {"batch", batches, 0, 1, {"linecount", "fill_with"}},
        {"map", map, 0, TKJ_VARIADIC, {0}},
        {"select", choose, 0, TKJ_VARIADIC, {0}},
        {"reject", choose, KEEP_FAILING, TKJ_VARIADIC, {0}},
        {"selectattr", choose, BY_ATTRIBUTE, TKJ_VARIADIC, {0}},
        {"rejectattr", choose, BY_ATTRIBUTE | KEEP_FAILING, TKJ_VARIADIC, {0}},
        {0},
    };
    return tkj_find_in(filters, name);
}
