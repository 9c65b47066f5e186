/* What all values share: types, truth, equality, order, iteration, and the list and dict containers. */
#include "text/jinja/value.h"

#include <math.h>

#include <xxhash.h>

#define MAX_UNINDEXED_ENTRIES 8

const char *tkj_type_name(tkj_value value)
{
    static const char *const names[] = {
        [TKJ_MISSING] = "nothing",
        [TKJ_UNDEFINED] = "Undefined",
        [TKJ_NONE] = "None",
        [TKJ_BOOL] = "bool",
        [TKJ_INT] = "int",
        [TKJ_FLOAT] = "float",
        [TKJ_STRING] = "str",
        [TKJ_LIST] = "list",
        [TKJ_TUPLE] = "tuple",
        [TKJ_RANGE] = "range",
        [TKJ_KEYS] = "dict_keys",
        [TKJ_VALUES] = "dict_values",
        [TKJ_ITEMS] = "dict_items",
        [TKJ_DICT] = "dict",
        [TKJ_NAMESPACE] = "Namespace",
        [TKJ_GENERATOR] = "generator",
        [TKJ_LOOP] = "LoopContext",
        [TKJ_MACRO] = "Macro",
        [TKJ_FUNCTION] = "function",
    };
    return names[value.kind];
}

void tkj_require_defined(tkj_context *ctx, tkj_value value)
{
    if (value.kind != TKJ_UNDEFINED) return;
    if (value.name) tkj_fail(ctx, TK_INVALID, "'%.*s' is undefined", TKJ_SHOW(value.name));
    tkj_fail(ctx, TK_INVALID, "a value is undefined");
}

void tkj_fail_type(tkj_context *ctx, const char *wanted, tkj_value found)
{
    tkj_require_defined(ctx, found);
    tkj_fail(ctx, TK_INVALID, "expected %s, found %s", wanted, tkj_type_name(found));
}

void tkj_fail_overflow(tkj_context *ctx)
{
    tkj_fail(ctx, TK_LIMIT, "an integer is over the limit of 64 bits");
}

tkj_text *tkj_as_text(tkj_context *ctx, tkj_value value)
{
    if (value.kind != TKJ_STRING) tkj_fail_type(ctx, "a string", value);
    return value.text->bytes ? value.text : tkj_flatten(ctx, value.text);
}

int64_t tkj_as_int(tkj_context *ctx, tkj_value value)
{
    if (!tkj_is_integer(value)) tkj_fail_type(ctx, "an integer", value);
    return value.integer;
}

double tkj_as_float(tkj_context *ctx, tkj_value value)
{
    if (!tkj_is_number(value)) tkj_fail_type(ctx, "a number", value);
    return value.kind == TKJ_FLOAT ? value.real : (double)value.integer;
}

bool tkj_as_flag(tkj_context *ctx, tkj_value value)
{
    return tkj_as_int(ctx, tkj_or(value, tkj_bool(false))) != 0;
}

static bool fits_integer(double real)
{
    return real >= -0x1p63 && real < 0x1p63;
}

int64_t tkj_truncate(tkj_context *ctx, double real)
{
    if (!isfinite(real)) tkj_fail(ctx, TK_INVALID, "cannot convert %f to an integer", real);
    if (!fits_integer(real)) tkj_fail_overflow(ctx);
    return (int64_t)real;
}

bool tkj_truth(tkj_value value)
{
    switch (value.kind) {
    case TKJ_MISSING:
    case TKJ_UNDEFINED:
    case TKJ_NONE: return false;
    case TKJ_BOOL:
    case TKJ_INT: return value.integer != 0;
    case TKJ_FLOAT: return value.real != 0;
    case TKJ_STRING: return value.text->size != 0;
    case TKJ_DICT: return value.dict->count != 0;
    default: return !tkj_has_list(value) || value.list->count != 0;
    }
}

#define ORDER(a, b) ((a) < (b) ? TKJ_BEFORE : (a) > (b) ? TKJ_AFTER : (a) == (b) ? TKJ_SAME : TKJ_UNORDERED)

static tkj_order compare_numbers(tkj_value a, tkj_value b)
{
    if (a.kind != TKJ_FLOAT && b.kind != TKJ_FLOAT) return ORDER(a.integer, b.integer);
    /* A long double holds every 64-bit integer exactly on x86-64 and AArch64. */
    const long double x = a.kind == TKJ_FLOAT ? a.real : (long double)a.integer;
    const long double y = b.kind == TKJ_FLOAT ? b.real : (long double)b.integer;
    return ORDER(x, y);
}

static tkj_order compare_strings(tkj_context *ctx, tkj_value a, tkj_value b)
{
    const tkj_text *x = tkj_as_text(ctx, a), *y = tkj_as_text(ctx, b);
    const size_t shared = TK_MIN(x->size, y->size);
    tkj_spend_bytes(ctx, shared);
    const int difference = memcmp(x->bytes, y->bytes, shared);
    return difference ? ORDER(difference, 0) : ORDER(x->size, y->size);
}

static size_t count_equal_items(tkj_context *ctx, const tkj_list *a, const tkj_list *b)
{
    size_t count = 0;
    while (count < a->count && count < b->count && tkj_equal(ctx, a->items[count], b->items[count])) count++;
    return count;
}

static bool equal_dicts(tkj_context *ctx, const tkj_dict *a, const tkj_dict *b)
{
    if (a->count != b->count) return false;
    for (size_t i = 0; i < a->count; i++)
        if (!tkj_equal(ctx, a->values[i], tkj_dict_get(ctx, b, a->keys[i]))) return false;
    return true;
}

static bool equal_sets(tkj_context *ctx, const tkj_list *a, const tkj_list *b)
{
    for (size_t i = 0; i < a->count; i++) {
        size_t j = 0;
        while (j < b->count && !tkj_equal(ctx, a->items[i], b->items[j])) j++;
        if (j == b->count) return false;
    }
    return a->count == b->count;
}

static bool equal_objects(tkj_context *ctx, tkj_value a, tkj_value b)
{
    if (a.list == b.list) return true; /* the same object, whichever pointer the union holds */
    if (a.kind == TKJ_DICT) return equal_dicts(ctx, a.dict, b.dict);
    if (a.kind == TKJ_KEYS || a.kind == TKJ_ITEMS) return equal_sets(ctx, a.list, b.list);
    return tkj_is_indexed(a) && a.list->count == b.list->count &&
           count_equal_items(ctx, a.list, b.list) == a.list->count;
}

bool tkj_equal(tkj_context *ctx, tkj_value a, tkj_value b)
{
    tkj_spend(ctx, 1);
    if (tkj_is_number(a) && tkj_is_number(b)) return compare_numbers(a, b) == TKJ_SAME;
    if (a.kind != b.kind) return false;
    if (a.kind <= TKJ_NONE) return true;
    if (a.kind == TKJ_STRING) return a.text->size == b.text->size && compare_strings(ctx, a, b) == TKJ_SAME;
    tkj_descend(ctx);
    const bool equal = equal_objects(ctx, a, b);
    tkj_ascend(ctx);
    return equal;
}

tkj_order tkj_compare(tkj_context *ctx, tkj_value a, tkj_value b)
{
    tkj_spend(ctx, 1);
    if (tkj_is_number(a) && tkj_is_number(b)) return compare_numbers(a, b);
    if (a.kind == TKJ_STRING && b.kind == TKJ_STRING) return compare_strings(ctx, a, b);
    if (a.kind != b.kind || (a.kind != TKJ_LIST && a.kind != TKJ_TUPLE)) {
        tkj_require_defined(ctx, a);
        tkj_require_defined(ctx, b);
        tkj_fail(ctx, TK_INVALID, "cannot compare %s with %s", tkj_type_name(a), tkj_type_name(b));
    }
    const size_t i = count_equal_items(ctx, a.list, b.list);
    if (i == a.list->count || i == b.list->count) return ORDER(a.list->count, b.list->count);
    tkj_descend(ctx);
    const tkj_order order = tkj_compare(ctx, a.list->items[i], b.list->items[i]);
    tkj_ascend(ctx);
    return order;
}

/* A merge sort, since a failed comparison could not jump out of qsort safely. */
tkj_list tkj_sort(tkj_context *ctx, tkj_list items, const tkj_value *keys, bool reverse)
{
    const size_t count = items.count;
    size_t *from = tkj_allocate(ctx, count, sizeof *from), *to = tkj_allocate(ctx, count, sizeof *to);
    for (size_t i = 0; i < count; i++) from[i] = i;
    for (size_t run = 1; run < count; run *= 2) {
        for (size_t begin = 0; begin < count; begin += 2 * run) {
            const size_t middle = TK_MIN(begin + run, count), end = TK_MIN(middle + run, count);
            for (size_t out = begin, left = begin, right = middle; out < end; out++) {
                const bool take_right =
                    left == middle || (right < end && tkj_compare(ctx, keys[from[right]], keys[from[left]]) ==
                                                          (reverse ? TKJ_AFTER : TKJ_BEFORE));
                to[out] = from[take_right ? right++ : left++];
            }
        }
        size_t *merged = to;
        to = from;
        from = merged;
    }
    const tkj_list sorted = tkj_new_list(ctx, count);
    for (size_t i = 0; i < count; i++) sorted.items[i] = items.items[from[i]];
    return sorted;
}

tkj_list tkj_new_list(tkj_context *ctx, size_t count)
{
    const tkj_list list = {.items = tkj_allocate(ctx, count, sizeof(tkj_value)), .count = count};
    tkj_spend(ctx, count);
    return list;
}

void tkj_append(tkj_context *ctx, tkj_list *list, tkj_value item)
{
    tkj_spend(ctx, 1);
    list->items = tkj_grow(ctx, list->items, list->count, sizeof item);
    list->items[list->count++] = item;
}

tkj_value tkj_sequence(tkj_context *ctx, tkj_kind kind, tkj_list list)
{
    const tkj_value value = {.kind = kind, .list = TKJ_NEW(ctx, tkj_list)};
    *value.list = (tkj_list){.items = list.items, .count = list.count};
    return value;
}

tkj_value tkj_pair(tkj_context *ctx, tkj_value first, tkj_value second)
{
    const tkj_list pair = tkj_new_list(ctx, 2);
    pair.items[0] = first;
    pair.items[1] = second;
    return tkj_sequence(ctx, TKJ_TUPLE, pair);
}

tkj_list tkj_reversed(tkj_context *ctx, tkj_list list)
{
    const tkj_list reversed = tkj_new_list(ctx, list.count);
    for (size_t i = 0; i < list.count; i++) reversed.items[i] = list.items[list.count - 1 - i];
    return reversed;
}

size_t tkj_length(tkj_context *ctx, tkj_value value)
{
    if (value.kind == TKJ_UNDEFINED) return 0;
    if (value.kind == TKJ_STRING) return value.text->length;
    if (value.kind == TKJ_DICT) return value.dict->count;
    if (!tkj_has_list(value)) tkj_fail_type(ctx, "a value with a length", value);
    return value.list->count;
}

bool tkj_is_iterable(tkj_value value)
{
    return value.kind == TKJ_UNDEFINED || value.kind == TKJ_STRING || value.kind == TKJ_DICT ||
           value.kind == TKJ_GENERATOR || tkj_has_list(value);
}

static tkj_list take_unread(tkj_context *ctx, tkj_generator *generator)
{
    if (generator->produce) {
        tkj_descend(ctx);
        generator->unread = generator->produce(ctx, generator->source);
        generator->produce = NULL;
        tkj_ascend(ctx);
    }
    const tkj_list items = generator->unread;
    generator->unread.count = 0;
    return items;
}

static tkj_list split_into_chars(tkj_context *ctx, tkj_text *text)
{
    const tkj_list chars = tkj_new_list(ctx, text->length);
    for (size_t i = 0, end = 0; i < chars.count; i++) {
        const size_t begin = end;
        tkj_next_char(text->bytes, &end);
        chars.items[i] = tkj_string(tkj_substring(ctx, text, begin, end));
    }
    return chars;
}

tkj_list tkj_iterate(tkj_context *ctx, tkj_value value)
{
    if (!tkj_is_iterable(value)) tkj_fail_type(ctx, "an iterable", value);
    switch (value.kind) {
    case TKJ_UNDEFINED: return (tkj_list){0};
    case TKJ_STRING: return split_into_chars(ctx, tkj_as_text(ctx, value));
    case TKJ_DICT: return (tkj_list){.items = value.dict->keys, .count = value.dict->count};
    case TKJ_GENERATOR: return take_unread(ctx, value.generator);
    default: return *value.list;
    }
}

tkj_value tkj_new_dict(tkj_context *ctx, tkj_kind kind)
{
    return (tkj_value){.kind = kind, .dict = TKJ_NEW(ctx, tkj_dict)};
}

/* Equal keys hash alike: 1, 1.0 and true are one key. Fails for what Python cannot hash. */
static uint64_t hash(tkj_context *ctx, tkj_value key)
{
    if (key.kind == TKJ_STRING) {
        const tkj_text *text = tkj_as_text(ctx, key);
        tkj_spend_bytes(ctx, text->size);
        return XXH3_64bits(text->bytes, text->size);
    }
    if (tkj_is_number(key)) {
        if (key.kind == TKJ_FLOAT && fits_integer(key.real) && key.real == floor(key.real))
            key.integer = (int64_t)key.real;
        return XXH3_64bits(&key.integer, sizeof key.integer);
    }
    if (key.kind == TKJ_LIST || key.kind == TKJ_DICT || key.kind == TKJ_KEYS || key.kind == TKJ_ITEMS)
        tkj_fail_type(ctx, "a hashable key", key);
    uint64_t sum = key.kind;
    for (size_t i = 0; key.kind == TKJ_TUPLE && i < key.list->count; i++) {
        tkj_descend(ctx);
        sum = sum * 31 + hash(ctx, key.list->items[i]);
        tkj_ascend(ctx);
    }
    return sum;
}

/* The bucket that holds `key`, or the empty one where it belongs. */
static uint32_t *find_bucket(tkj_context *ctx, const tkj_dict *dict, tkj_value key)
{
    for (uint64_t probe = hash(ctx, key);; probe++) {
        uint32_t *bucket = &dict->buckets[probe & (dict->n_buckets - 1)];
        if (!*bucket || tkj_equal(ctx, dict->keys[*bucket - 1], key)) return bucket;
    }
}

static size_t find_entry(tkj_context *ctx, const tkj_dict *dict, tkj_value key)
{
    if (dict->buckets) {
        const uint32_t bucket = *find_bucket(ctx, dict, key);
        return bucket ? bucket - 1 : TKJ_NOWHERE;
    }
    if (key.kind != TKJ_STRING) hash(ctx, key);
    for (size_t i = 0; i < dict->count; i++) {
        const tkj_value other = dict->keys[i];
        if (key.kind == TKJ_STRING && other.kind == TKJ_STRING && key.text->size != other.text->size) continue;
        if (tkj_equal(ctx, other, key)) return i;
    }
    return TKJ_NOWHERE;
}

tkj_value tkj_dict_get(tkj_context *ctx, const tkj_dict *dict, tkj_value key)
{
    const size_t entry = find_entry(ctx, dict, key);
    return entry == TKJ_NOWHERE ? (tkj_value){0} : dict->values[entry];
}

void tkj_dict_set(tkj_context *ctx, tkj_dict *dict, tkj_value key, tkj_value value)
{
    const size_t entry = find_entry(ctx, dict, key);
    if (entry != TKJ_NOWHERE) {
        dict->values[entry] = value;
        return;
    }
    dict->keys = tkj_grow(ctx, dict->keys, dict->count, sizeof key);
    dict->values = tkj_grow(ctx, dict->values, dict->count, sizeof value);
    dict->keys[dict->count] = key;
    dict->values[dict->count++] = value;
    if (dict->count <= MAX_UNINDEXED_ENTRIES) return;

    size_t indexed = dict->count - 1;
    if (2 * dict->count > dict->n_buckets) {
        dict->n_buckets = TK_MAX(2 * dict->n_buckets, 4 * MAX_UNINDEXED_ENTRIES);
        dict->buckets = tkj_allocate(ctx, dict->n_buckets, sizeof *dict->buckets);
        indexed = 0;
    }
    for (; indexed < dict->count; indexed++) *find_bucket(ctx, dict, dict->keys[indexed]) = (uint32_t)indexed + 1;
}

tkj_list tkj_dict_pairs(tkj_context *ctx, const tkj_dict *dict)
{
    const tkj_list pairs = tkj_new_list(ctx, dict->count);
    for (size_t i = 0; i < dict->count; i++) pairs.items[i] = tkj_pair(ctx, dict->keys[i], dict->values[i]);
    return pairs;
}

void tkj_namespace_set(tkj_context *ctx, tkj_dict *attributes, tkj_value name, tkj_value value)
{
    const tkj_text *text = name.kind == TKJ_STRING ? tkj_as_text(ctx, name) : NULL;
    if (text && text->size && text->bytes[0] == '_')
        tkj_fail(ctx, TK_INVALID, "a namespace attribute cannot start with an underscore: '%.*s'", TKJ_SHOW(text));
    tkj_dict_set(ctx, attributes, name, value);
}

uint64_t tkj_count_steps(int64_t start, int64_t stop, int64_t step)
{
    if (step > 0) return start < stop ? ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1 : 0;
    return start > stop ? ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1 : 0;
}
