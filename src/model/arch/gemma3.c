/* Gemma 3's language model: norms on both sides of each block, and sliding layers with a rope of their own.
 * EmbeddingGemma is the same, but attends both ways. */
#include <limits.h>
#include <math.h>
#include <string.h>

#include "model/arch/architectures.h"

enum { FULL_ROPE, SLIDING_ROPE };

#define LAYERS_OF_27B 62

static void layer(tk_builder *b)
{
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_ATTN_NORM);
    tk_build_qkv(b, TK_SLOT_NORMED);
    tk_build_head_norm(b, TK_SLOT_QUERY, TK_WEIGHT_ATTN_Q_NORM);
    tk_build_head_norm(b, TK_SLOT_KEY, TK_WEIGHT_ATTN_K_NORM);
    tk_gemma_attend(b, tk_build_layer(b)->window ? SLIDING_ROPE : FULL_ROPE);
    tk_gemma_feed_forward(b);
    tk_gemma_add_normed(b, TK_WEIGHT_POST_FFN_NORM);
}

/* Ollama's files of the models with the long context leave out their RoPE factor. Any of these marks such a file. */
static double unstated_rope_factor(const tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    if (!settings->gguf || b->parameters.context < 131072) return 1;
    bool is_ollamas = !tk_settings_has(settings, "attention.layer_norm_rms_epsilon") ||
                      tk_settings_has(settings, "mm.tokens_per_image") ||
                      tk_settings_has(settings, "rope.global.freq_base") ||
                      tk_settings_has(settings, "rope.local.freq_base") ||
                      tk_gguf_find(settings->gguf, "tokenizer.ggml.add_padding_token") ||
                      tk_gguf_find(settings->gguf, "tokenizer.ggml.add_unknown_token");
    for (size_t i = 0; i < tk_model_file_tensor_count(b->binder.model_file); i++) {
        const char *name = tk_model_file_tensor(b->binder.model_file, i)->name;
        is_ollamas |= strncmp(name, "v.", 2) == 0 || strncmp(name, "mm.", 3) == 0;
    }
    return is_ollamas ? 8 : 1;
}

/* Ollama's EmbeddingGemma calls itself gemma3. */
static bool attends_both_ways(const tk_builder *b)
{
    if (!b->settings.gguf) return tk_settings_flag(&b->settings, "use_bidirectional_attention", false);
    return !strcmp(b->model->architecture, "gemma-embedding") || tk_bind_peek(&b->binder, "dense.0", "weight");
}

void tk_gemma3_build(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    /* The multimodal models' text_config leaves out whatever equals transformers' defaults. */
    tk_hyperparameters defaults = {.n_layers = 26,
                                   .width = 2304,
                                   .ffn_width = 9216,
                                   .n_heads = 8,
                                   .n_kv_heads = 4,
                                   .head_dim = 256,
                                   .n_vocab = 262208,
                                   .context = 131072,
                                   .norm_epsilon = 1e-6,
                                   .gelu = true,
                                   .has_sliding_heads = true,
                                   .tied = true,
                                   .norms_less_one = true};
    defaults.qkv_bias = defaults.attention_output_bias = tk_settings_flag(settings, "attention_bias", false);
    b->model->attends_both_ways = defaults.both_ways = attends_both_ways(b);
    if (settings->gguf) defaults.features = TK_HAS_USUAL_EPSILON | TK_HAS_LOGIT_CAP; /* for Ollama's files */
    if (!tk_build_begin(b, defaults)) return;
    b->parameters.attention_scale = tk_gemma_attention_scale(b, LAYERS_OF_27B);
    b->parameters.logit_cap = tk_gemma_soft_cap(b, "final_logit_softcapping", 0);

    tk_sliding_pattern pattern = {.window = tk_hyperparameters_window(settings, 4096), .period = 6};
    if (!settings->gguf && !tk_settings_has(settings, "layer_types"))
        pattern.period = tk_settings_int(settings, "sliding_window_pattern", pattern.period, 1, INT_MAX);
    if (defaults.both_ways && pattern.window) pattern.window = pattern.window / 2 + 1; /* half to each side */
    tk_build_windows(b, pattern);
    const char *sharing_key = tk_settings_key(settings, "attention.shared_kv_layers", NULL);
    tk_build_shared_kv(b, tk_settings_int(settings, sharing_key, 0, 0, b->model->n_layers));

    /* The nested keys are Ollama's. */
    const char *full_key = tk_settings_either(settings, "rope.freq_base", "rope.global.freq_base");
    const char *sliding_key = tk_settings_either(settings, "rope.freq_base_swa", "rope.local.freq_base");
    tk_rope_add(b, (tk_rope_options){.theta = 1e6,
                                     .theta_key = tk_settings_key(settings, full_key, NULL),
                                     .layer_type = "full_attention",
                                     .linear_factor = unstated_rope_factor(b)});
    tk_rope_add(b, (tk_rope_options){.theta = 1e4,
                                     .theta_key = tk_settings_key(settings, sliding_key, "rope_local_base_freq"),
                                     .layer_type = "sliding_attention",
                                     .sliding = true});
    tk_build_decoder(b, sqrt(b->parameters.width), layer);
}
