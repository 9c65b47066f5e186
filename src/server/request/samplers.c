#include "server/request/samplers.h"

#include <math.h>

#include "base/util.h"
#include "file/json_value.h"

/* A field, and the values at which it switches its sampler off. */
typedef struct {
    const char *name;
    double min, max;
} off_range;

/* The ranges are those that llama.cpp's samplers test for, and vLLM's. */
static const struct {
    off_range setting;
    double usual_off;
    const char *in_chain; /* its name in llama-server's `samplers`, or NULL */
    off_range others[2];  /* any of which also switches it off */
} lacking[] = {
    {{"typical_p", 1, INFINITY}, .usual_off = 1},
    {{"typical", 1, INFINITY}, .usual_off = 1},
    {{"tfs_z", 1, INFINITY}, .usual_off = 1},
    {{"tfs", 1, INFINITY}, .usual_off = 1},
    {{"top_a", -INFINITY, 0}, .usual_off = 0},
    {{"top_n_sigma", -INFINITY, 0}, .in_chain = "top_n_sigma"},
    {{"min_keep", -INFINITY, 1}, .usual_off = 0},
    {{"dynatemp_range", -INFINITY, 0}, .usual_off = 0},
    {{"dry_multiplier", 0, 0}, .in_chain = "dry", .others = {{"dry_penalty_last_n", 0, 0}, {"dry_base", 0, 0}}},
    {{"xtc_probability", -INFINITY, 0}, .in_chain = "xtc", .others = {{"xtc_threshold", 0.5 + 1e-7, INFINITY}}},
    {{"adaptive_target", -INFINITY, -1e-30}, .usual_off = -1, .in_chain = "adaptive_p"},
    {{"mirostat", 0, 0}, .usual_off = 0},
    {{"mirostat_mode", 0, 0}, .usual_off = 0},
    {{"min_tokens", -INFINITY, 0}, .usual_off = 0},
    {{"n_indent", -INFINITY, 0}, .usual_off = 0},
    {{"t_max_predict_ms", -INFINITY, 0}, .usual_off = 0},
};

static bool is_within(const tk_fields *body, const off_range *range)
{
    const json_t *value = range->name ? tk_field(body, range->name) : NULL;
    return json_is_number(value) && json_number_value(value) >= range->min && json_number_value(value) <= range->max;
}

/* The sampler's place in the chain from `start` on, or the chain's size. */
static size_t find_in_chain(const json_t *chain, size_t start, const char *name)
{
    while (start < json_array_size(chain) && !tk_value_says(json_array_get(chain, start), name)) start++;
    return start;
}

/* The samplers that are on must come in the order that troika has. */
static void check_order(const tk_fields *body, const json_t *chain, const tk_sampler_options *sampling)
{
    const bool penalises =
        sampling->penalty_window != 0 &&
        (sampling->repeat_penalty != 1 || sampling->presence_penalty != 0 || sampling->frequency_penalty != 0);
    const struct {
        const char *name;
        bool on;
    } order[] = {
        {"penalties", penalises},
        {"top_k", sampling->top_k > 0},
        {"top_p", sampling->top_p < 1},
        {"min_p", sampling->min_p > 0},
        {"temperature", sampling->temperature != 1},
    };
    size_t place = 0;
    for (size_t i = 0; i < TK_COUNT(order); i++)
        if (order[i].on) place = find_in_chain(chain, place, order[i].name);
    if (place == json_array_size(chain))
        tk_field_unsupported(body, "samplers",
                             "must have penalties, top_k, top_p, min_p and temperature, in order, unless they are off");
}

void tk_refuse_lacking_samplers(const tk_fields *body, const tk_sampler_options *sampling)
{
    const json_t *chain = tk_field_array(body, "samplers");
    const size_t chain_size = json_array_size(chain);
    if (chain_size > 0) check_order(body, chain, sampling);
    for (size_t i = 0; i < TK_COUNT(lacking); i++) {
        const json_t *value = tk_field(body, lacking[i].setting.name);
        if (!value || json_is_false(value) || tk_value_says(value, "") || is_within(body, &lacking[i].setting))
            continue;
        if (is_within(body, &lacking[i].others[0]) || is_within(body, &lacking[i].others[1])) continue;
        if (chain_size > 0 && lacking[i].in_chain && find_in_chain(chain, 0, lacking[i].in_chain) == chain_size)
            continue;
        tk_field_unsupported(body, lacking[i].setting.name, "is not supported: leave it out, or send %g",
                             lacking[i].usual_off);
    }
}
