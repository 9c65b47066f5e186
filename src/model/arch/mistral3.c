/* Ministral 3: Llama's layer, with queries that grow longer past the original context. */
#include <limits.h>
#include <string.h>

#include "model/arch/architectures.h"

static void read_query_growth(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    const char *rope_key = tk_settings_either(settings, "rope_parameters", "rope_scaling");
    const tk_settings rope = settings->gguf ? *settings : tk_settings_within(settings, rope_key);
    const char *key =
        tk_settings_key(settings, tk_settings_either(settings, "attention.temperature_scale", "rope.scaling_beta"),
                        "llama_4_scaling_beta");
    if (!tk_settings_is_on(&rope, key)) return;
    const char *step_key =
        tk_settings_key(settings, "rope.scaling.original_context_length", "original_max_position_embeddings");
    const int step = tk_settings_int(&rope, step_key, TK_REQUIRED, 1, INT_MAX);
    tk_rope_add_for_queries(b, tk_settings_positive(&rope, key, TK_REQUIRED), step);
}

void tk_mistral3_build(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    /* Mistral Small 3.1's multimodal folder has this outer name too. */
    if (!settings->gguf && strcmp(tk_settings_word(settings, "model_type", "mistral").text, "mistral") == 0) {
        tk_mistral_build(b);
        return;
    }
    const bool is_multimodal = b->outer.json != settings->json;
    const tk_hyperparameters defaults = {.n_kv_heads = 8,
                                         .head_dim = 128,
                                         .context = 262144,
                                         .norm_epsilon = 1e-5,
                                         .tied = tk_settings_flag(&b->outer, "tie_word_embeddings", is_multimodal)};
    if (!tk_build_begin(b, defaults)) return;
    tk_build_windows(b, (tk_sliding_pattern){.window = tk_hyperparameters_window(settings, 0)});
    tk_rope_add(b, (tk_rope_options){
                       .theta = 1e6, .adjacent = settings->gguf != NULL, .must_be_stated = true, .has_mscale = true});
    read_query_growth(b);
    tk_build_decoder(b, 1, tk_llama_layer);
}
