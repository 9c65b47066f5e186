#include "reply/trim.h"

#include "base/util.h"
#include "file/json_value.h"

enum { MOST_ROOM_TOKENS = 1024 }; /* kept free for a reply */

static bool has_role(const json_t *messages, size_t index, const char *role)
{
    return tk_value_says(json_object_get(json_array_get(messages, index), "role"), role);
}

/* The latest start of a turn at or before `index`, or 0. */
static size_t start_of_turn(const json_t *messages, size_t index)
{
    while (index > 0 && !has_role(messages, index, "user")) index--;
    return index;
}

/* Of the messages before `first`, only the system's are kept. */
static json_t *keep_from(const json_t *messages, size_t first)
{
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (i < first && !has_role(messages, i, "system")) continue;
        if (json_array_append(kept, json_array_get(messages, i)) == 0) continue;
        json_decref(kept);
        return NULL;
    }
    return kept;
}

static int count_from(const json_t *messages, size_t first, const tk_trim_options *options)
{
    json_t *kept = keep_from(messages, first);
    const int count = kept ? options->count_tokens(options->counter, kept) : -1;
    json_decref(kept);
    return count;
}

json_t *tk_trim_chat(const json_t *messages, const tk_trim_options *options)
{
    size_t too_early = 0, late_enough = start_of_turn(messages, TK_MAX(json_array_size(messages), 1) - 1);
    const int total = late_enough > 0 ? count_from(messages, 0, options) : 0;
    if (total < 0) return NULL;
    int room = TK_MIN(options->context / 8, MOST_ROOM_TOKENS);
    if (options->max_tokens >= 0) room = TK_MIN(room, options->max_tokens);
    const int excess = total - (options->context - room), step = options->step;
    if (excess <= 0) return keep_from(messages, 0);

    const int target = step > 0 ? total - (excess + step - 1) / step * step : options->context / 2;
    while (late_enough - too_early > 1) {
        const size_t middle = (too_early + late_enough) / 2, start = start_of_turn(messages, middle);
        const int count = start > too_early ? count_from(messages, start, options) : total;
        if (count < 0) return NULL;
        if (count <= target)
            late_enough = start;
        else
            too_early = middle;
    }
    return keep_from(messages, late_enough);
}
