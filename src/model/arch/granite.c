/* Granite (dense): Llama's layer, with factors on the embedding, the scores, each block's result and the logits. */
#include <string.h>

#include "model/arch/architectures.h"

/* Granite 4's dense folders call themselves hybrids, though they have neither Mamba layers nor experts. */
static bool is_hybrid_folder(const tk_settings *settings)
{
    return strcmp(tk_settings_word(settings, "model_type", "").text, "granitemoehybrid") == 0;
}

static void refuse_mamba(const tk_settings *settings)
{
    const json_t *kinds = json_object_get(settings->json, "layer_types");
    bool all_attend = json_array_size(kinds) > 0;
    for (size_t i = 0; i < json_array_size(kinds); i++) {
        const char *kind = json_string_value(json_array_get(kinds, i));
        all_attend &= kind && (strcmp(kind, "attention") == 0 || strcmp(kind, "full_attention") == 0);
    }
    if (!all_attend)
        tk_settings_refuse(settings, "layer_types", TK_UNSUPPORTED,
                           "Granite's Mamba layers are not supported, so every layer must have attention");
}

static void read_hybrid_feed_forward(tk_builder *b)
{
    const int width = tk_settings_int(&b->settings, "shared_intermediate_size", 1024, 1, TK_MAX_WIDTH);
    for (int i = 0; i < b->model->n_layers; i++) b->model->layers[i].ffn_width = width;
    b->parameters.joined_gate_up = true;
    tk_bind_respell(&b->binder, "mlp.gate_up_proj", "shared_mlp.input_linear");
    tk_bind_respell(&b->binder, "mlp.down_proj", "shared_mlp.output_linear");
}

static void layer(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    const bool rotates = is_hybrid_folder(settings)
                             ? strcmp(tk_settings_word(settings, "position_embedding_type", "").text, "rope") == 0
                             : tk_settings_flag(settings, "rope.scaling.finetuned", true);
    tk_llama_layer_with_rope(b, rotates ? 0 : TK_NO_ROPE);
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
    if (is_hybrid_folder(settings)) refuse_mamba(settings);
    if (!tk_build_begin(b, tk_llama_with_biases(b, defaults))) return;
    if (is_hybrid_folder(settings)) read_hybrid_feed_forward(b);
    if (!settings->gguf) b->parameters.attention_scale = tk_settings_never_null(settings, "attention_multiplier", 1);
    b->parameters.branch_scale = read_factor(settings, "residual_scale", "residual_multiplier");
    b->parameters.logit_divisor = read_factor(settings, "logit_scale", "logits_scaling");
    tk_rope_add(b, (tk_rope_options){.theta = 1e4, .adjacent = settings->gguf != NULL});
    tk_build_decoder(b, read_factor(settings, "embedding_scale", "embedding_multiplier"), layer);
}
