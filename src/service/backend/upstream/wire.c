#include "service/backend/upstream/wire.h"

#include <string.h>

#include "base/util.h"

json_t *tk_wire_add(json_t *body, json_t *more)
{
    if (json_object_update_new(body, more) == 0) return body;
    json_decref(body);
    return NULL;
}

json_t *tk_wire_sampling(const tk_generation_options *generation)
{
    const tk_sampler_options *sampling = &generation->sampling;
    json_t *stops = json_array();
    for (int i = 0; i < generation->n_stops; i++)
        if (json_array_append_new(stops, json_string(generation->stops[i])) != 0) {
            json_decref(stops);
            return NULL;
        }
    /* clang-format off */
    return json_pack("{s:f, s:i, s:f, s:f, s:i, s:f, s:f, s:f, s:I, s:o}",
                     "temperature", sampling->temperature,
                     "top_k", TK_MAX(sampling->top_k, 0),
                     "top_p", sampling->top_p,
                     "min_p", sampling->min_p,
                     "repeat_last_n", sampling->penalty_window < 0 ? TK_WHOLE_PENALTY_WINDOW : sampling->penalty_window,
                     "repeat_penalty", sampling->repeat_penalty,
                     "presence_penalty", sampling->presence_penalty,
                     "frequency_penalty", sampling->frequency_penalty,
                     "seed", (json_int_t)sampling->seed,
                     "stop", stops);
    /* clang-format on */
}

void tk_wire_read_count(const json_t *object, const char *key, int *out)
{
    const json_t *value = json_object_get(object, key);
    if (json_is_number(value) && json_number_value(value) >= 0 && json_number_value(value) <= TK_MAX_SHAPE_TOKENS)
        *out = (int)json_number_value(value);
}

void tk_wire_read_time(const json_t *object, const char *key, double unit_ms, double *out)
{
    const double time_ms = json_number_value(json_object_get(object, key)) * unit_ms;
    if (time_ms > 0 && time_ms < 1e12) *out = time_ms;
}

const char *tk_wire_read_ending(const char *reason, tk_report *report)
{
    static const char *const usual[] = {"stop", "length", "tool_calls", "function_call", "eos", "stop_sequence"};
    if (!reason || !*reason) return NULL;
    for (size_t i = 0; i < TK_COUNT(usual); i++) {
        if (strcmp(reason, usual[i]) != 0) continue;
        report->finished = true;
        report->cut |= !strcmp(reason, "length");
        return NULL;
    }
    return reason;
}

const char *tk_wire_error(const json_t *reply)
{
    const json_t *error = json_object_get(reply, "error");
    if (!error || json_is_null(error)) return NULL;
    const char *message = json_string_value(json_is_object(error) ? json_object_get(error, "message") : error);
    return message ? message : "an error without a message";
}
