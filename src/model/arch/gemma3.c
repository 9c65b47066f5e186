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
    tk_build_attention(b, tk_build_layer(b)->window ? SLIDING_ROPE : FULL_ROPE);
    tk_build_matmul(b, TK_SLOT_BRANCH, TK_SLOT_ATTENDED, TK_WEIGHT_ATTN_OUTPUT);
    tk_build_norm(b, TK_SLOT_BRANCH, TK_SLOT_BRANCH, TK_WEIGHT_POST_ATTN_NORM);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);

    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_PRE_FFN_NORM);
    tk_build_feed_forward(b, TK_SLOT_BRANCH, TK_SLOT_NORMED);
    tk_build_norm(b, TK_SLOT_BRANCH, TK_SLOT_BRANCH, TK_WEIGHT_POST_FFN_NORM);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
}

/* A GGUF does not record it. It is the usual one in every released model but the 27B, known by its depth. */
static double attention_scale(const tk_builder *b)
{
    const tk_hyperparameters *p = &b->parameters;
    if (!b->settings.gguf) return 1 / sqrt(tk_settings_never_null(&b->settings, "query_pre_attn_scalar", 256));
    return p->n_layers == LAYERS_OF_27B ? 1 / sqrt((double)p->width / p->n_heads) : 0;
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
    if (!tk_build_begin(b, defaults)) return;
    b->parameters.attention_scale = attention_scale(b);

    tk_sliding_pattern pattern = {.window = tk_hyperparameters_window(settings, 4096), .period = 6};
    if (!settings->gguf && !tk_settings_has(settings, "layer_types"))
        pattern.period = tk_settings_int(settings, "sliding_window_pattern", pattern.period, 1, INT_MAX);
    if (defaults.both_ways && pattern.window) pattern.window = pattern.window / 2 + 1; /* half to each side */
    tk_build_windows(b, pattern);
    const char *sharing_key = tk_settings_key(settings, "attention.shared_kv_layers", NULL);
    tk_build_shared_kv(b, tk_settings_int(settings, sharing_key, 0, 0, b->model->n_layers));

    tk_rope_add(b, (tk_rope_options){.theta = 1e6, .layer_type = "full_attention"});
    tk_rope_add(b,
                (tk_rope_options){.theta = 1e4,
                                  .theta_key = tk_settings_key(settings, "rope.freq_base_swa", "rope_local_base_freq"),
                                  .layer_type = "sliding_attention",
                                  .sliding = true});
    tk_build_decoder(b, sqrt(b->parameters.width), layer);
}
