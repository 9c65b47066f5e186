/* The global functions: Jinja's own, and the two that transformers adds. */
#include <inttypes.h>
#include <time.h>

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

#define MAX_RANGE 100000 /* the sandbox's own limit */

static tkj_value make_range(tkj_context *ctx, const tkj_call *call)
{
    const bool has_start = call->arg[1].kind != TKJ_MISSING;
    const int64_t start = has_start ? tkj_as_int(ctx, call->arg[0]) : 0, stop = tkj_as_int(ctx, call->arg[has_start]);
    const int64_t step = tkj_as_int(ctx, tkj_or(call->arg[2], tkj_int(1)));
    if (!step) tkj_fail(ctx, TK_INVALID, "a range's step is zero");
    const uint64_t count = tkj_count_steps(start, stop, step);
    if (count > MAX_RANGE) tkj_fail(ctx, TK_LIMIT, "a range of %" PRIu64 " is over the limit of %d", count, MAX_RANGE);
    const tkj_list list = tkj_new_list(ctx, count);
    for (size_t i = 0; i < count; i++) list.items[i] = tkj_int(i ? list.items[i - 1].integer + step : start);
    return tkj_sequence(ctx, TKJ_RANGE, list);
}

static void add_entry(tkj_context *ctx, tkj_value dict, tkj_value key, tkj_value value)
{
    (dict.kind == TKJ_NAMESPACE ? tkj_namespace_set : tkj_dict_set)(ctx, dict.dict, key, value);
}

static void add_entries(tkj_context *ctx, tkj_value dict, tkj_value source)
{
    tkj_require_defined(ctx, source);
    const tkj_list pairs = source.kind == TKJ_DICT ? tkj_dict_pairs(ctx, source.dict) : tkj_iterate(ctx, source);
    for (size_t i = 0; i < pairs.count; i++) {
        const tkj_list pair = tkj_iterate(ctx, pairs.items[i]);
        if (pair.count != 2) tkj_fail(ctx, TK_INVALID, "expected a key and a value, found %zu items", pair.count);
        add_entry(ctx, dict, pair.items[0], pair.items[1]);
    }
}

static tkj_value make_dict(tkj_context *ctx, const tkj_call *call)
{
    const tkj_value dict = tkj_new_dict(ctx, (tkj_kind)call->builtin->variant);
    for (size_t i = 0; i < call->given.count; i++) {
        const tkj_argument *argument = &call->given.items[i];
        if (argument->name)
            add_entry(ctx, dict, tkj_string(argument->name), argument->value);
        else if (i == 0)
            add_entries(ctx, dict, argument->value);
        else
            tkj_fail_argument(ctx, tkj_literal(ctx, call->builtin->name), argument);
    }
    return dict;
}

/* `self` is a pair: what to return now, and what to return from then on. */
static tkj_value call_joiner(tkj_context *ctx, const tkj_call *call)
{
    (void)ctx;
    tkj_value *state = call->self.list->items;
    const tkj_value result = state[0];
    state[0] = state[1];
    return result;
}

static tkj_value make_joiner(tkj_context *ctx, const tkj_call *call)
{
    static const tkj_builtin joiner = {"joiner", call_joiner, 0, 0, {0}};
    const tkj_value separator = tkj_or(call->arg[0], tkj_string(tkj_literal(ctx, ", ")));
    return tkj_bind(ctx, &joiner, tkj_pair(ctx, tkj_string(tkj_literal(ctx, "")), separator));
}

static tkj_value raise_exception(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *reason = tkj_str(ctx, call->arg[0]);
    tkj_fail(ctx, TK_INVALID, "%.*s", TKJ_SHOW(reason));
}

/* Writes the directive that starts at `begin`, and returns its end. */
static size_t write_time_field(tkj_context *ctx, const tkj_text *format, size_t begin, const struct timespec *now)
{
    size_t end = begin + 1;
    if (end < format->size && strchr("-_0^#", format->bytes[end])) end++;
    if (end == format->size || format->bytes[end] <= ' ' || format->bytes[end] > '~') {
        tkj_write_part(ctx, format, begin, end);
        return end;
    }
    const char letter = format->bytes[end++];
    const bool quoted = tkj_is_quoted(format, end - 1);
    if (letter == 'f') {
        tkj_printf(ctx, quoted, "%06ld", now->tv_nsec / 1000);
    } else if (letter != 'z' && letter != 'Z') { /* datetime.now() has no time zone */
        char directive[4] = {0}, field[64];
        struct tm local;
        memcpy(directive, format->bytes + begin, end - begin);
        tkj_spend(ctx, 64);
        tkj_write_bytes(ctx, field, strftime(field, sizeof field, directive, localtime_r(&now->tv_sec, &local)),
                        quoted);
    }
    return end;
}

static tkj_value strftime_now(tkj_context *ctx, const tkj_call *call)
{
    const tkj_text *format = tkj_as_text(ctx, call->arg[0]);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const size_t draft = tkj_begin(ctx);
    for (size_t offset = 0; offset < format->size;) {
        if (format->bytes[offset] == '%') {
            offset = write_time_field(ctx, format, offset, &now);
        } else {
            tkj_write_part(ctx, format, offset, offset + 1);
            offset++;
        }
    }
    return tkj_string(tkj_end(ctx, draft));
}

const tkj_builtin *tkj_find_global(const tkj_text *name)
{
    static const tkj_builtin globals[] = {
        {"range", make_range, 0, 1, {"", "", ""}},
        {"dict", make_dict, TKJ_DICT, TKJ_VARIADIC, {0}},
        {"namespace", make_dict, TKJ_NAMESPACE, TKJ_VARIADIC, {0}},
        {"joiner", make_joiner, 0, 0, {"sep"}},
        {"raise_exception", raise_exception, 0, 1, {"message"}},
        {"strftime_now", strftime_now, 0, 1, {"format"}},
        {.name = "cycler"},
        {.name = "lipsum"},
        {0},
    };
    return tkj_find_in(globals, name);
}
