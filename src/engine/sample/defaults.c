#include "engine/sample/defaults.h"

#include <limits.h>
#include <math.h>

typedef struct {
    const tk_gguf *gguf;
    const json_t *config;
} source;

/* Either key is NULL where that format has no such setting. */
static double read_setting(source from, const char *gguf_key, const char *json_key, double least, double most,
                           double fallback)
{
    double value = NAN;
    const json_t *number = json_key ? json_object_get(from.config, json_key) : NULL;
    if (json_is_number(number)) value = json_number_value(number);
    if (from.gguf && gguf_key) tk_gguf_number(tk_gguf_find(from.gguf, gguf_key), 0, &value);
    return value >= least && value <= most ? value : fallback;
}

tk_status tk_sampler_read_defaults(const tk_model_file *model_file, tk_sampler_options *out, tk_error *err)
{
    json_t *config = NULL;
    const tk_status status = tk_model_file_read_json(model_file, "generation_config.json", &config, err);
    if (status != TK_OK && status != TK_NOT_FOUND) return status;

    const source from = {tk_model_file_gguf(model_file), config};
    const tk_sampler_options ours = TK_SAMPLER_DEFAULTS;
    const double most = TK_MAX_SAMPLER_SETTING;
    *out = (tk_sampler_options){
        .temperature = (float)read_setting(from, "general.sampling.temp", "temperature", 0, most, ours.temperature),
        .top_k = (int)read_setting(from, "general.sampling.top_k", "top_k", -1, INT_MAX, ours.top_k),
        .top_p = (float)read_setting(from, "general.sampling.top_p", "top_p", 0, 1, ours.top_p),
        .min_p = (float)read_setting(from, "general.sampling.min_p", "min_p", 0, 1, ours.min_p),
        .penalty_window =
            (int)read_setting(from, "general.sampling.penalty_last_n", NULL, -1, INT_MAX, ours.penalty_window),
        .repeat_penalty = (float)read_setting(from, "general.sampling.penalty_repeat", "repetition_penalty", 1e-3, most,
                                              ours.repeat_penalty),
        .presence_penalty = (float)read_setting(from, NULL, "presence_penalty", -most, most, 0),
        .frequency_penalty = (float)read_setting(from, NULL, "frequency_penalty", -most, most, 0),
    };
    if (json_is_false(json_object_get(config, "do_sample"))) out->temperature = 0;
    json_decref(config);
    return TK_OK;
}
