/* Rotary position embedding: plain, linear, proportional, Llama 3, YaRN and LongRoPE, as transformers defines them. */
#include "model/builder/rope.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"

#define MAX_FREQUENCIES (TK_MAX_HEAD_DIM / 2)

/* Every scaling divides each frequency by a factor of its own. */
typedef struct {
    int dims, original_context;
    double theta, magnitude;
    float divisors[MAX_FREQUENCIES], long_divisors[MAX_FREQUENCIES];
    bool has_long;
    bool truncates; /* YaRN's ramp, where the settings do not say */
} rope_settings;

static double plain_frequency(const rope_settings *rope, int j)
{
    return pow(rope->theta, -2.0 * j / rope->dims);
}

/* Frequency j becomes a mix: `kept` of itself, and the rest of itself over `factor`. */
static void blend(rope_settings *rope, int j, double factor, double kept)
{
    kept = fmin(fmax(kept, 0), 1);
    rope->divisors[j] = (float)(1 / (kept + (1 - kept) / factor));
}

static void scale_linearly(rope_settings *rope, double factor)
{
    for (int j = 0; j < rope->dims / 2; j++) rope->divisors[j] = (float)factor;
}

static void scale_llama3(rope_settings *rope, const tk_settings *scaling)
{
    const double factor = tk_settings_positive(scaling, "factor", TK_REQUIRED);
    const double low = tk_settings_positive(scaling, "low_freq_factor", TK_REQUIRED);
    const double high = tk_settings_positive(scaling, "high_freq_factor", TK_REQUIRED);
    if (high < low) tk_settings_refuse(scaling, "high_freq_factor", TK_INVALID, "want at least low_freq_factor");
    for (int j = 0; j < rope->dims / 2; j++) {
        const double turns = rope->original_context * plain_frequency(rope, j) / (2 * M_PI);
        blend(rope, j, factor, high > low ? (turns - low) / (high - low) : turns > low);
    }
}

static double positive_unless_zero(const tk_settings *settings, const char *key, double fallback)
{
    return tk_settings_is_on(settings, key) ? tk_settings_positive(settings, key, fallback) : fallback;
}

static double yarn_magnitude(double factor, double strength)
{
    return factor <= 1 ? 1 : 1 + 0.1 * strength * log(factor);
}

/* The (fractional) index of the frequency that turns this many times over the original context. */
static double yarn_index(const rope_settings *rope, double turns)
{
    return rope->dims * log(rope->original_context / (turns * 2 * M_PI)) / (2 * log(rope->theta));
}

static void scale_yarn(rope_settings *rope, const tk_settings *scaling, double factor, int *context)
{
    /* The shorter GGUF keys are Ollama's. */
    const char *fast_key = tk_settings_key(
        scaling, tk_settings_either(scaling, "rope.scaling.yarn_beta_fast", "rope.scaling.beta_fast"), "beta_fast");
    const char *slow_key = tk_settings_key(
        scaling, tk_settings_either(scaling, "rope.scaling.yarn_beta_slow", "rope.scaling.beta_slow"), "beta_slow");
    double low = yarn_index(rope, positive_unless_zero(scaling, fast_key, 32));
    double high = yarn_index(rope, positive_unless_zero(scaling, slow_key, 1));
    if (tk_settings_flag(scaling, tk_settings_key(scaling, "rope.scaling.yarn_truncate", "truncate"),
                         rope->truncates)) {
        low = floor(low);
        high = ceil(high);
    }
    low = fmax(low, 0);
    high = fmin(high, rope->dims - 1);
    const int count = rope->dims / 2;
    for (int j = 0; j < count; j++) blend(rope, j, factor, 1 - (j - low) / (high == low ? 0.001 : high - low));
    rope->magnitude = yarn_magnitude(factor, 1);
    /* Qwen's instructions for long contexts add the scaling and leave max_position_embeddings alone. */
    *context = (int)fmin(fmax(*context, rope->original_context * factor), TK_MAX_CONTEXT);
}

static void read_json_yarn(rope_settings *rope, const tk_settings *scaling, int *context)
{
    const double factor = tk_settings_positive(scaling, "factor", (double)*context / rope->original_context);
    scale_yarn(rope, scaling, factor, context);
    const double above = positive_unless_zero(scaling, "mscale", 0);
    const double below = positive_unless_zero(scaling, "mscale_all_dim", 0);
    if (above > 0 && below > 0) rope->magnitude = yarn_magnitude(factor, above) / yarn_magnitude(factor, below);
    rope->magnitude = tk_settings_positive(scaling, "attention_factor", rope->magnitude);
}

static void read_json_longrope(rope_settings *rope, const tk_settings *scaling, int context)
{
    tk_settings_positives(scaling, "short_factor", rope->dims / 2, rope->divisors);
    tk_settings_positives(scaling, "long_factor", rope->dims / 2, rope->long_divisors);
    rope->has_long = true;
    const double factor = tk_settings_positive(scaling, "factor", (double)context / rope->original_context);
    const double magnitude = factor <= 1 ? 1 : sqrt(1 + log(factor) / log(rope->original_context));
    rope->magnitude = tk_settings_positive(scaling, "attention_factor", magnitude);
}

/* transformers 4 has rope_scaling beside rope_theta; 5 has both in rope_parameters, which may nest by layer type. */
static tk_settings find_json_scaling(const tk_settings *settings, const tk_rope_options *options, double *theta)
{
    const tk_settings old = tk_settings_within(settings, "rope_scaling");
    tk_settings new = tk_settings_within(settings, "rope_parameters");
    if (options->layer_type) {
        if (tk_settings_has(&new, "rope_type"))
            tk_settings_refuse(settings, "rope_parameters", TK_INVALID, "want an entry for each layer type");
        new = tk_settings_within(&new, options->layer_type);
    } else if (tk_settings_has(&new, "full_attention") || tk_settings_has(&new, "sliding_attention")) {
        tk_settings_refuse(settings, "rope_parameters", TK_UNSUPPORTED,
                           "an entry for each layer type is supported only for gemma3 and gemma4");
    }
    if (!tk_settings_has(&new, "rope_theta"))
        *theta = tk_settings_never_null(settings, options->theta_key ? options->theta_key : "rope_theta", *theta);
    *theta = tk_settings_never_null(&new, "rope_theta", *theta);
    if (options->sliding || !json_object_size(old.json)) return new;
    *theta = tk_settings_never_null(&old, "rope_theta", *theta);
    return old;
}

static void read_json_dims(rope_settings *rope, const tk_settings *settings, const tk_rope_options *options)
{
    const char *key = "partial_rotary_factor";
    const double part = tk_settings_positive(settings, key, options->usual_part ? options->usual_part : 1);
    if (part == 1) return;
    const int dims = part < 1 ? (int)(rope->dims * part) : 0;
    if (!options->partial)
        tk_settings_refuse(settings, key, TK_UNSUPPORTED, "this architecture rotates whole heads");
    else if (dims == 0 || dims % 2 != 0)
        tk_settings_refuse(settings, key, TK_INVALID, "want an even part of a head's %d values", rope->dims);
    else
        rope->dims = dims;
}

static void turn_in_proportion(rope_settings *rope, const tk_settings *scaling, double usual_part)
{
    const double part = fmin(tk_settings_positive(scaling, "partial_rotary_factor", usual_part), 1);
    scale_linearly(rope, tk_settings_positive(scaling, "factor", 1));
    for (int j = (int)(part * rope->dims / 2); j < rope->dims / 2; j++) rope->divisors[j] = INFINITY;
}

static void read_json(rope_settings *rope, tk_builder *builder, const tk_rope_options *options)
{
    const tk_settings *settings = &builder->settings;
    const tk_settings scaling = find_json_scaling(settings, options, &rope->theta);
    if (options->must_be_stated && !json_object_size(scaling.json))
        tk_settings_refuse(settings, "rope_parameters", TK_INVALID, "want RoPE's type and settings");
    if (options->is_proportional &&
        strcmp(tk_settings_word(&scaling, "rope_type", "proportional").text, "proportional") == 0) {
        turn_in_proportion(rope, &scaling, scaling.json ? 1 : 0.25);
        return;
    }
    read_json_dims(rope, tk_settings_has(&scaling, "partial_rotary_factor") ? &scaling : settings, options);
    const char *original_key = "original_max_position_embeddings";
    rope->original_context = tk_settings_int(tk_settings_has(settings, original_key) ? settings : &scaling,
                                             original_key, rope->original_context, 2, INT_MAX);
    if (tk_settings_has(&scaling, "mrope_section") && !builder->parameters.has_rope_sections)
        tk_settings_refuse(&scaling, "mrope_section", TK_UNSUPPORTED, "multi-section RoPE is not supported");

    const char *type_key = tk_settings_has(&scaling, "rope_type") ? "rope_type" : "type";
    const tk_word type = tk_settings_word(&scaling, type_key, "default");
    const bool yarn = strcmp(type.text, "yarn") == 0;
    if (strcmp(type.text, "linear") == 0)
        scale_linearly(rope, tk_settings_positive(&scaling, "factor", TK_REQUIRED));
    else if (strcmp(type.text, "llama3") == 0)
        scale_llama3(rope, &scaling);
    else if (strcmp(type.text, "longrope") == 0 || strcmp(type.text, "su") == 0 || (yarn && options->yarn_is_longrope))
        read_json_longrope(rope, &scaling, builder->parameters.context);
    else if (yarn)
        read_json_yarn(rope, &scaling, &builder->parameters.context);
    else if (strcmp(type.text, "default") != 0)
        tk_settings_refuse(&scaling, type_key, TK_UNSUPPORTED,
                           "the supported RoPE types are default, linear, llama3, yarn, longrope");
}

static void read_gguf_yarn(rope_settings *rope, const tk_settings *settings, double factor, bool has_mscale,
                           int *context)
{
    scale_yarn(rope, settings, factor, context);
    /* The converter stores either of two settings here: attention_factor, which is the magnitude and at least 1, or
     * attn_factor, a correction below 1 that neither transformers nor llama.cpp applies. */
    const double stated = positive_unless_zero(settings, "rope.scaling.yarn_attn_factor", 0);
    if (stated >= 1) rope->magnitude = stated;

    const char *multiplier_key =
        tk_settings_either(settings, "rope.scaling.yarn_log_multiplier", "rope.scaling.mscale_all_dim");
    const char *mix_key = "rope.scaling.yarn_ext_factor";
    if (has_mscale && stated < 1)
        rope->magnitude /= yarn_magnitude(factor, positive_unless_zero(settings, multiplier_key, 0));
    else if (!has_mscale && tk_settings_is_on(settings, multiplier_key))
        tk_settings_refuse(settings, multiplier_key, TK_UNSUPPORTED, "this variant of YaRN is not supported");
    if (tk_settings_positive(settings, mix_key, 1) != 1)
        tk_settings_refuse(settings, mix_key, TK_UNSUPPORTED, "this variant of YaRN is not supported");
}

static void divide_by_tensor(tk_binder *binder, const char *module, int count, float *divisors)
{
    float *factors = tk_bind_vector(binder, module, "weight", tk_all_rows(count));
    for (int j = 0; factors && j < count; j++) {
        if (factors[j] <= 0)
            TK_FAIL_FIRST(binder->first, TK_INVALID, "tensor %s.weight holds %g at index %d: want positive values",
                          module, factors[j], j);
        divisors[j] *= factors[j];
    }
    tk_free(factors);
}

static void read_gguf(rope_settings *rope, tk_builder *builder, const tk_rope_options *options)
{
    const tk_settings *settings = &builder->settings;
    tk_binder *binder = &builder->binder;
    rope->theta =
        tk_settings_positive(settings, options->theta_key ? options->theta_key : "rope.freq_base", rope->theta);
    const bool has_own_count = options->sliding && tk_settings_has(settings, "rope.dimension_count_swa");
    const char *count_key = has_own_count ? "rope.dimension_count_swa" : "rope.dimension_count";
    rope->dims = tk_settings_int(settings, count_key, rope->dims, 2, rope->dims);
    if (rope->dims % 2 != 0) tk_settings_refuse(settings, count_key, TK_INVALID, "want an even number");
    if (options->sliding) return;

    const char *original_key = "rope.scaling.original_context_length";
    if (tk_settings_is_on(settings, original_key))
        rope->original_context = tk_settings_int(settings, original_key, TK_REQUIRED, 2, INT_MAX);
    const double factor =
        positive_unless_zero(settings, "rope.scaling.factor",
                             positive_unless_zero(settings, "rope.scale_linear", fmax(options->linear_factor, 1)));
    const tk_word type = tk_settings_word(settings, "rope.scaling.type", options->is_exact_yarn ? "yarn" : "linear");
    const bool longrope = strcmp(type.text, "longrope") == 0;
    if (strcmp(type.text, "linear") == 0)
        scale_linearly(rope, factor);
    else if (strcmp(type.text, "yarn") == 0)
        read_gguf_yarn(rope, settings, factor, options->has_mscale, &builder->parameters.context);
    else if (!longrope && *type.text && strcmp(type.text, "default") != 0 && /* Ollama writes these for none */
             strcmp(type.text, "none") != 0)
        tk_settings_refuse(settings, "rope.scaling.type", TK_UNSUPPORTED,
                           "the supported RoPE types are none, linear, yarn, longrope");
    rope->magnitude *= tk_settings_positive(settings, "rope.scaling.attn_factor", 1);

    if (tk_bind_peek(binder, "rope_freqs", "weight")) /* Llama 3's scaling, worked out by the converter */
        divide_by_tensor(binder, "rope_freqs", rope->dims / 2, rope->divisors);
    rope->has_long = longrope || tk_bind_peek(binder, "rope_factors_long", "weight");
    if (!rope->has_long) return;
    memcpy(rope->long_divisors, rope->divisors, sizeof rope->divisors);
    divide_by_tensor(binder, "rope_factors_short", rope->dims / 2, rope->divisors);
    divide_by_tensor(binder, "rope_factors_long", rope->dims / 2, rope->long_divisors);
}

static float *tabulate(const rope_settings *rope, const float *divisors, tk_first_error *first)
{
    float *frequencies = tk_calloc(rope->dims / 2, sizeof *frequencies);
    if (!frequencies) TK_FAIL_FIRST_MEMORY(first);
    for (int j = 0; frequencies && j < rope->dims / 2; j++) {
        frequencies[j] = (float)(plain_frequency(rope, j) / divisors[j]);
        if (!isfinite(frequencies[j] * (float)TK_MAX_CONTEXT))
            TK_FAIL_FIRST(first, TK_INVALID, "RoPE's base and scaling give a frequency of %g: want finite angles",
                          frequencies[j]);
    }
    return frequencies;
}

void tk_rope_add(tk_builder *builder, tk_rope_options options)
{
    const tk_hyperparameters *parameters = &builder->parameters;
    const bool gguf = builder->settings.gguf;
    rope_settings rope = {.dims = options.sliding ? parameters->sliding_head_dim : parameters->head_dim,
                          .theta = options.theta,
                          .magnitude = 1,
                          .truncates = !(gguf && options.is_exact_yarn)};
    rope.original_context = options.original_context && !gguf ? options.original_context : parameters->context;
    scale_linearly(&rope, 1);
    (gguf ? read_gguf : read_json)(&rope, builder, &options);

    tk_first_error *first = builder->settings.first;
    if (!isfinite((float)rope.magnitude))
        TK_FAIL_FIRST(first, TK_INVALID, "RoPE's scaling gives a magnitude of %g: want a finite one", rope.magnitude);
    if (first->status != TK_OK) return;
    tk_rope *out = &builder->model->ropes[builder->model->n_ropes++];
    *out = (tk_rope){.dims = rope.dims, .adjacent = options.adjacent, .magnitude = (float)rope.magnitude};
    out->frequencies = tabulate(&rope, rope.divisors, first);
    if (!rope.has_long) return;
    out->long_frequencies = tabulate(&rope, rope.long_divisors, first);
    out->short_context = rope.original_context;
}

void tk_rope_add_for_queries(tk_builder *builder, double growth, int step)
{
    tk_model *model = builder->model;
    tk_first_error *first = builder->settings.first;
    const tk_rope *keys = &model->ropes[0];
    if (keys->dims != builder->parameters.head_dim || keys->long_frequencies)
        TK_FAIL_FIRST(first, TK_UNSUPPORTED,
                      "queries that grow with their position need RoPE on whole heads, and no LongRoPE");
    if (first->status != TK_OK) return;
    builder->query_rope = model->n_ropes++;
    tk_rope *queries = &model->ropes[builder->query_rope];
    *queries = *keys;
    queries->growth = (float)growth;
    queries->growth_step = step;
    queries->frequencies = tk_calloc(keys->dims / 2, sizeof *keys->frequencies);
    if (queries->frequencies)
        memcpy(queries->frequencies, keys->frequencies, keys->dims / 2 * sizeof *keys->frequencies);
    else
        TK_FAIL_FIRST_MEMORY(first);
}
