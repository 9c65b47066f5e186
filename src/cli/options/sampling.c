#include "cli/options/sampling.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "cli/terminal/input.h"

static tk_status parse_seed(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    char *end;
    errno = 0;
    const long long seed = strtoll(text, &end, 10);
    if (errno || end == text || *end || isspace((unsigned char)*text) || seed < -1)
        return tk_fail(err, TK_INVALID, "\"%s\" is not a whole number from -1 to %lld", text, LLONG_MAX);
    *(int64_t *)field = seed;
    return TK_OK;
}

static void unescape(char *text)
{
    static const char letters[] = "nrt\\", meanings[] = "\n\r\t\\";
    char *out = text;
    for (; *text; text++) {
        const char *letter = text[0] == '\\' && text[1] ? strchr(letters, text[1]) : NULL;
        *out++ = letter ? meanings[letter - letters] : *text;
        text += letter != NULL;
    }
    *out = '\0';
}

static tk_status parse_stop(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    tk_stop_list *stops = field;
    if (stops->count == TK_MAX_LIST) return tk_fail(err, TK_INVALID, "may be given at most %d times", TK_MAX_LIST);
    if (!*text) return tk_fail(err, TK_INVALID, "the stop string is empty");
    TK_TRY(tk_input_check("the stop string", text, strlen(text), err));
    unescape((char *)text); /* argv is ours to change */
    stops->strings[stops->count++] = text;
    return TK_OK;
}

static tk_status parse_bias(const tk_option *option, const char *text, void *field, tk_error *err)
{
    (void)option;
    tk_bias_list *biases = field;
    if (biases->count == TK_MAX_BIASES) return tk_fail(err, TK_INVALID, "may be given at most %d times", TK_MAX_BIASES);
    char *sign, *end;
    const long long token = strtoll(text, &sign, 10);
    const float bias = strtof(sign, &end);
    if (!isdigit((unsigned char)*text) || token > INT32_MAX || (*sign != '+' && *sign != '-') || *end || isnan(bias))
        return tk_fail(err, TK_INVALID, "\"%s\" is not a token id and a bias, such as 15043+1.5 or 2-inf", text);
    biases->entries[biases->count++] = (tk_logit_bias){(int32_t)token, bias};
    return TK_OK;
}

#define FIELD(name) offsetof(tk_sampling, name)

const tk_option tk_sampling_options[] = {
    {"-n, --predict, --n-predict", "N", tk_option_int, FIELD(max_tokens),
     "the most tokens in a reply; -1 lets it fill the context", -2, INT_MAX},
    {"--temp, --temperature", "T", tk_option_float, FIELD(sampler.temperature),
     "temperature; 0 always takes the likeliest token (default: the model's, or 0.8)", 0, 1e6},
    {"--top-k", "N", tk_option_int, FIELD(sampler.top_k),
     "keep the N likeliest tokens; 0 keeps all (default: the model's, or 40)", -1, INT_MAX},
    {"--top-p", "P", tk_option_float, FIELD(sampler.top_p),
     "keep the likeliest that add up to P; 1 keeps all (default: the model's, or 0.95)", 0, 1},
    {"--min-p", "P", tk_option_float, FIELD(sampler.min_p),
     "keep those at least P times as likely as the best (default: the model's, or 0.05)", 0, 1},
    {"--repeat-penalty", "X", tk_option_float, FIELD(sampler.repeat_penalty),
     "divide a recent token's logit by X (default: the model's, or 1)", 1e-3, 1e6},
    {"--presence-penalty", "X", tk_option_float, FIELD(sampler.presence_penalty),
     "subtract X once from a recent token's logit", -1e6, 1e6},
    {"--frequency-penalty", "X", tk_option_float, FIELD(sampler.frequency_penalty),
     "subtract X for each recent use of a token", -1e6, 1e6},
    {"--repeat-last-n", "N", tk_option_int, FIELD(sampler.penalty_window),
     "how many tokens are recent; -1 for all (default: the model's, or 64)", -1, INT_MAX},
    {"-s, --seed", "N", parse_seed, FIELD(seed), .help = "make replies repeatable (default: -1, a new seed each time)"},
    {"-l, --logit-bias", "ID+BIAS", parse_bias, FIELD(biases),
     .help = "add to a token's logit: 15043+1.5, or 2-inf to ban it; repeatable"},
    {"-r, --stop, --reverse-prompt", "TEXT", parse_stop, FIELD(stops),
     .help = "end the reply before TEXT, which may hold \\n, \\r, \\t and \\\\; repeatable"},
    {"--ignore-eos", NULL, tk_option_flag, FIELD(ignore_eos), .help = "never choose an end-of-turn token"},
    {0},
};

uint64_t tk_sampling_seed(const tk_sampling *sampling)
{
    return sampling->seed < 0 ? (uint32_t)tk_random_seed() : (uint64_t)sampling->seed;
}

void tk_sampling_override(const tk_sampling *sampling, tk_generation_options *defaults)
{
    defaults->biases = sampling->biases.entries;
    defaults->n_biases = sampling->biases.count;
    defaults->ignore_eos = sampling->ignore_eos;
    if (sampling->max_tokens != -1) defaults->max_tokens = sampling->max_tokens;
    if (sampling->stops.count > 0) {
        defaults->stops = sampling->stops.strings;
        defaults->n_stops = sampling->stops.count;
    }
    const tk_sampler_options *given = &sampling->sampler;
    tk_sampler_options *used = &defaults->sampling;
    if (!isnan(given->temperature)) used->temperature = given->temperature;
    if (given->top_k != INT_MIN) used->top_k = given->top_k;
    if (!isnan(given->top_p)) used->top_p = given->top_p;
    if (!isnan(given->min_p)) used->min_p = given->min_p;
    if (given->penalty_window != INT_MIN) used->penalty_window = given->penalty_window;
    if (!isnan(given->repeat_penalty)) used->repeat_penalty = given->repeat_penalty;
    if (!isnan(given->presence_penalty)) used->presence_penalty = given->presence_penalty;
    if (!isnan(given->frequency_penalty)) used->frequency_penalty = given->frequency_penalty;
    used->seed = tk_sampling_seed(sampling);
}
