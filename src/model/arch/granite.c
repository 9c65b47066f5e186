/* Granite (dense): Llama's layer, with factors on the embedding, the scores, each block's result and the logits. */
#include "model/arch/architectures.h"

static void layer(tk_builder *b)
{
    tk_llama_layer_with_rope(b, tk_settings_flag(&b->settings, "rope.scaling.finetuned", true) ? 0 : TK_NO_ROPE);
}

static double read_factor(const tk_settings *settings, const char *gguf_key, const char *json_key)
{
    if (settings->gguf && !tk_settings_is_on(settings, gguf_key)) return 1;
    return tk_settings_never_null(settings, tk_settings_key(settings, gguf_key, json_key), 1);
}

void tk_granite_build(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    const tk_hyperparameters defaults = {.context = 2048, .norm_epsilon = 1e-6, .features = TK_HAS_FACTORS};
    if (!tk_build_begin(b, tk_llama_with_biases(b, defaults))) return;
    if (!settings->gguf) b->parameters.attention_scale = tk_settings_never_null(settings, "attention_multiplier", 1);
    b->parameters.branch_scale = read_factor(settings, "residual_scale", "residual_multiplier");
    b->parameters.logit_divisor = read_factor(settings, "logit_scale", "logits_scaling");
    tk_rope_add(b, (tk_rope_options){.theta = 1e4, .adjacent = settings->gguf != NULL});
    tk_build_decoder(b, read_factor(settings, "embedding_scale", "embedding_multiplier"), layer);
}
