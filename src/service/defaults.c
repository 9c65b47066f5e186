#include "service/defaults.h"

#include <limits.h>
#include <math.h>

#include "engine/sample/defaults.h"

static void take_float(const tk_preset *preset, const char *name, double least, double most, float *setting)
{
    *setting = (float)tk_preset_number(preset, name, least, most, *setting);
}

static void take_int(const tk_preset *preset, const char *name, int *setting)
{
    *setting = (int)tk_preset_number(preset, name, -1, INT_MAX, *setting);
}

tk_status tk_generation_defaults(const tk_model_file *model_file, const tk_preset *preset, tk_generation_options *out,
                                 tk_error *err)
{
    *out = (tk_generation_options){.stops = preset->stops, .n_stops = preset->n_stops};
    out->max_tokens = (int)tk_preset_number(preset, "num_predict", 1, INT_MAX, -1);
    tk_sampler_options *sampling = &out->sampling;
    TK_TRY(tk_sampler_read_defaults(model_file, sampling, err));
    const double most = TK_MAX_SAMPLER_SETTING;
    take_float(preset, "temperature", 0, most, &sampling->temperature);
    take_int(preset, "top_k", &sampling->top_k);
    take_float(preset, "top_p", 0, 1, &sampling->top_p);
    take_float(preset, "min_p", 0, 1, &sampling->min_p);
    take_int(preset, "repeat_last_n", &sampling->penalty_window);
    take_float(preset, "repeat_penalty", 1e-3, most, &sampling->repeat_penalty);
    take_float(preset, "presence_penalty", -most, most, &sampling->presence_penalty);
    take_float(preset, "frequency_penalty", -most, most, &sampling->frequency_penalty);
    return TK_OK;
}

int64_t tk_preset_seed(const tk_preset *preset)
{
    return (int64_t)tk_preset_number(preset, "seed", 0, 0x1p62, -1);
}

int tk_preset_context(const tk_preset *preset, int trained_context)
{
    return (int)fmin(tk_preset_number(preset, "num_ctx", 1, INFINITY, 0), trained_context);
}
