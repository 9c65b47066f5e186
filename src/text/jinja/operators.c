/* Arithmetic, comparison, membership, access and slicing. */
#include "text/jinja/operators.h"

#include <math.h>

#include "text/jinja/eval.h"
#include "text/jinja/format.h"
#include "text/jinja/print.h"

const char *const tkj_operator_names[] = {"+",  "-",  "~", "*",  "/", "//", "%",  "**",
                                          "==", "!=", "<", "<=", ">", ">=", "in", "not in"};

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

/* Division rounds down, so a remainder has the divisor's sign. */
static bool integer_overflows(tkj_operator op, int64_t a, int64_t b, int64_t *result)
{
    switch (op) {
    case TKJ_ADD: return __builtin_add_overflow(a, b, result);
    case TKJ_SUBTRACT: return __builtin_sub_overflow(a, b, result);
    case TKJ_MULTIPLY: return __builtin_mul_overflow(a, b, result);
    case TKJ_POWER: return power_overflows(a, b, result);
    default: break;
    }
    if (b == -1) return __builtin_mul_overflow(a, op == TKJ_MODULO ? 0 : -1, result);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = op == TKJ_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

static double calculate_floats(tkj_context *ctx, tkj_operator op, double a, double b)
{
    switch (op) {
    case TKJ_ADD: return a + b;
    case TKJ_SUBTRACT: return a - b;
    case TKJ_MULTIPLY: return a * b;
    case TKJ_DIVIDE: return a / b;
    case TKJ_POWER: {
        const double power = pow(a, b);
        if (isnan(power) && isfinite(a) && isfinite(b))
            tkj_fail(ctx, TK_UNSUPPORTED, "complex numbers are not supported");
        if (!isfinite(power) && isfinite(a) && isfinite(b)) tkj_fail(ctx, TK_INVALID, "%g ** %g is out of range", a, b);
        return power;
    }
    default: break;
    }
    double remainder = fmod(a, b);
    if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
    if (op == TKJ_MODULO) return copysign(remainder, b);
    return copysign(round((a - remainder) / b), a / b);
}

static tkj_value calculate_numbers(tkj_context *ctx, tkj_operator op, tkj_value a, tkj_value b)
{
    if (op >= TKJ_DIVIDE && op <= TKJ_MODULO && !tkj_truth(b)) tkj_fail(ctx, TK_INVALID, "division by zero");
    if (a.kind == TKJ_FLOAT || b.kind == TKJ_FLOAT || op == TKJ_DIVIDE || (op == TKJ_POWER && b.integer < 0))
        return tkj_float(calculate_floats(ctx, op, tkj_as_float(ctx, a), tkj_as_float(ctx, b)));
    int64_t result;
    if (integer_overflows(op, a.integer, b.integer, &result)) tkj_fail_overflow(ctx);
    return tkj_int(result);
}

static tkj_value add_strings(tkj_context *ctx, tkj_value a, tkj_value b)
{
    if (a.safe || b.safe) {
        a = tkj_escape_html(ctx, a);
        b = tkj_escape_html(ctx, b);
    }
    return tkj_string_like(a, tkj_concat(ctx, a.text, b.text));
}

/* Leaves room at the end, so that `items = items + [item]` in a loop is linear. */
static tkj_value add_lists(tkj_context *ctx, tkj_value a, tkj_value b)
{
    if (!b.list->count) return a;
    const size_t count = a.list->count + b.list->count;
    tkj_list storage = {.items = a.list->items, .count = a.list->count + a.list->spare};
    if (storage.count >= count) {
        a.list->spare = 0;
    } else {
        storage = tkj_new_list(ctx, count + count / 2);
        for (size_t i = 0; i < a.list->count; i++) storage.items[i] = a.list->items[i];
    }
    tkj_spend(ctx, b.list->count);
    memcpy(storage.items + a.list->count, b.list->items, b.list->count * sizeof(tkj_value));
    const tkj_value sum = tkj_sequence(ctx, a.kind, (tkj_list){.items = storage.items, .count = count});
    sum.list->spare = storage.count - count;
    return sum;
}

static bool can_repeat(tkj_value value)
{
    return value.kind == TKJ_STRING || value.kind == TKJ_LIST || value.kind == TKJ_TUPLE;
}

static tkj_value repeat(tkj_context *ctx, tkj_value value, int64_t times)
{
    if (value.kind == TKJ_STRING) {
        const size_t draft = tkj_begin(ctx);
        tkj_write_repeated(ctx, tkj_as_text(ctx, value), times);
        return tkj_string_like(value, tkj_end(ctx, draft));
    }
    size_t count;
    if (__builtin_mul_overflow(value.list->count, TK_MAX(times, 0), &count)) count = SIZE_MAX;
    const tkj_list list = tkj_new_list(ctx, count);
    for (size_t i = 0; i < count; i++) list.items[i] = value.list->items[i % value.list->count];
    return tkj_sequence(ctx, value.kind, list);
}

tkj_value tkj_calculate(tkj_context *ctx, tkj_operator op, tkj_value a, tkj_value b)
{
    if (op == TKJ_JOIN) return tkj_string(tkj_concat(ctx, tkj_stringify(ctx, a).text, tkj_stringify(ctx, b).text));
    if (tkj_is_number(a) && tkj_is_number(b)) return calculate_numbers(ctx, op, a, b);
    if (op == TKJ_ADD && a.kind == b.kind && can_repeat(a))
        return a.kind == TKJ_STRING ? add_strings(ctx, a, b) : add_lists(ctx, a, b);
    if (op == TKJ_MULTIPLY && can_repeat(a) && tkj_is_integer(b)) return repeat(ctx, a, b.integer);
    if (op == TKJ_MULTIPLY && can_repeat(b) && tkj_is_integer(a)) return repeat(ctx, b, a.integer);
    if (op == TKJ_MODULO && a.kind == TKJ_STRING) return tkj_format_percent(ctx, a, b);
    tkj_require_defined(ctx, a);
    tkj_require_defined(ctx, b);
    tkj_fail(ctx, TK_INVALID, "cannot apply %s to %s and %s", tkj_operator_names[op], tkj_type_name(a),
             tkj_type_name(b));
}

tkj_value tkj_apply_sign(tkj_context *ctx, tkj_operator op, tkj_value number)
{
    if (!tkj_is_number(number)) tkj_fail_type(ctx, "a number", number);
    return calculate_numbers(ctx, TKJ_MULTIPLY, number, tkj_int(op == TKJ_ADD ? 1 : -1));
}

static bool contains(tkj_context *ctx, tkj_value container, tkj_value item)
{
    if (container.kind == TKJ_STRING)
        return tkj_find(ctx, tkj_as_text(ctx, container), 0, tkj_as_text(ctx, item)) != TKJ_NOWHERE;
    if (container.kind == TKJ_DICT) return tkj_dict_get(ctx, container.dict, item).kind != TKJ_MISSING;
    const tkj_list items = tkj_iterate(ctx, container);
    for (size_t i = 0; i < items.count; i++) {
        if (!tkj_equal(ctx, items.items[i], item)) continue;
        if (container.kind == TKJ_GENERATOR)
            container.generator->unread = (tkj_list){.items = items.items + i + 1, .count = items.count - i - 1};
        return true;
    }
    return false;
}

bool tkj_holds(tkj_context *ctx, tkj_operator op, tkj_value a, tkj_value b)
{
    if (op == TKJ_EQUAL || op == TKJ_NOT_EQUAL) return tkj_equal(ctx, a, b) == (op == TKJ_EQUAL);
    if (op == TKJ_IN || op == TKJ_NOT_IN) return contains(ctx, b, a) == (op == TKJ_IN);
    const tkj_order order = tkj_compare(ctx, a, b);
    if (order == TKJ_SAME) return op == TKJ_LESS_OR_EQUAL || op == TKJ_GREATER_OR_EQUAL;
    return order == (op <= TKJ_LESS_OR_EQUAL ? TKJ_BEFORE : TKJ_AFTER);
}

static tkj_value find_attribute(tkj_context *ctx, tkj_value object, tkj_value name)
{
    if (object.kind == TKJ_NAMESPACE) return tkj_dict_get(ctx, object.dict, name);
    if (object.kind == TKJ_STRING) tkj_spend(ctx, 4); /* its table of methods is long */
    const tkj_text *text = tkj_as_text(ctx, name);
    const tkj_builtin *method = tkj_find_method(object, text);
    if (method) return method->run == tkj_refuse_change ? tkj_undefined(text) : tkj_bind(ctx, method, object);
    return object.kind == TKJ_LOOP ? tkj_loop_attribute(object.loop, text) : (tkj_value){0};
}

static tkj_value find_item(tkj_context *ctx, tkj_value object, tkj_value key)
{
    if (object.kind == TKJ_DICT && key.kind != TKJ_LIST && key.kind != TKJ_DICT)
        return tkj_dict_get(ctx, object.dict, key);
    if (!tkj_is_integer(key) || (object.kind != TKJ_STRING && !tkj_is_indexed(object))) return (tkj_value){0};
    const int64_t length = (int64_t)tkj_length(ctx, object), index = key.integer + (key.integer < 0 ? length : 0);
    if (index < 0 || index >= length) return (tkj_value){0};
    if (object.kind != TKJ_STRING) return object.list->items[index];
    return tkj_slice(ctx, object, tkj_int(index), tkj_int(index + 1), tkj_none());
}

tkj_value tkj_get_attribute(tkj_context *ctx, tkj_value object, tkj_value name)
{
    tkj_require_defined(ctx, object);
    tkj_value found = find_attribute(ctx, object, name);
    if (found.kind == TKJ_MISSING) found = find_item(ctx, object, name);
    return tkj_or(found, tkj_undefined(name.text));
}

tkj_value tkj_get_item(tkj_context *ctx, tkj_value object, tkj_value key)
{
    tkj_require_defined(ctx, object);
    const tkj_value found = find_item(ctx, object, key);
    if (found.kind != TKJ_MISSING) return found;
    if (key.kind != TKJ_STRING) return tkj_undefined(NULL);
    return tkj_or(find_attribute(ctx, object, key), tkj_undefined(tkj_as_text(ctx, key)));
}

static int64_t clamp_bound(tkj_context *ctx, tkj_value bound, int64_t length, bool backward, bool is_start)
{
    const int64_t low = -backward, high = length - backward;
    if (!tkj_is_given(bound)) return is_start == backward ? high : low;
    const int64_t index = tkj_as_int(ctx, bound);
    return index < 0 ? TK_MAX(index + length, low) : TK_MIN(index, high);
}

static tkj_text *slice_text(tkj_context *ctx, tkj_text *text, size_t first, size_t count, int64_t step)
{
    size_t offset = tkj_offset_of(ctx, text, first);
    if (step == 1) return tkj_substring(ctx, text, offset, tkj_offset_of(ctx, text, first + count));
    tkj_spend(ctx, text->length);
    const size_t draft = tkj_begin(ctx);
    while (count--) {
        size_t end = offset;
        tkj_next_char(text->bytes, &end);
        tkj_write_part(ctx, text, offset, end);
        for (int64_t i = 0; count && i < step; i++) tkj_next_char(text->bytes, &offset);
        for (int64_t i = 0; count && i > step; i--) tkj_previous_char(text->bytes, &offset);
    }
    return tkj_end(ctx, draft);
}

tkj_value tkj_slice(tkj_context *ctx, tkj_value object, tkj_value start, tkj_value stop, tkj_value step)
{
    if (object.kind != TKJ_STRING && !tkj_is_indexed(object)) tkj_fail_type(ctx, "a string or list to slice", object);
    const int64_t length = (int64_t)tkj_length(ctx, object), stride = tkj_is_given(step) ? tkj_as_int(ctx, step) : 1;
    if (!stride) tkj_fail(ctx, TK_INVALID, "a slice's step is zero");
    int64_t first = clamp_bound(ctx, start, length, stride < 0, true);
    const size_t count = tkj_count_steps(first, clamp_bound(ctx, stop, length, stride < 0, false), stride);
    if (!count) first = 0;

    if (object.kind == TKJ_STRING)
        return tkj_string_like(object, slice_text(ctx, tkj_as_text(ctx, object), (size_t)first, count, stride));
    if (stride == 1 && count)
        return tkj_sequence(ctx, object.kind, (tkj_list){.items = object.list->items + first, .count = count});
    const tkj_list list = tkj_new_list(ctx, count);
    for (size_t i = 0; i < count; i++) list.items[i] = object.list->items[first + (int64_t)i * stride];
    return tkj_sequence(ctx, object.kind, list);
}
