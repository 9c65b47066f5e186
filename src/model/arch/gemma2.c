/* Gemma 2: norms on both sides of each block, a window in every other layer, and soft caps on scores and logits. */
#include <math.h>

#include "model/arch/architectures.h"

#define LAYERS_OF_27B 46

void tk_gemma_add_normed(tk_builder *b, tk_weight norm)
{
    tk_build_norm(b, TK_SLOT_BRANCH, TK_SLOT_BRANCH, norm);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
}

void tk_gemma_attend(tk_builder *b, int rope)
{
    tk_build_attention(b, rope);
    tk_build_matmul(b, TK_SLOT_BRANCH, TK_SLOT_ATTENDED, TK_WEIGHT_ATTN_OUTPUT);
    tk_gemma_add_normed(b, TK_WEIGHT_POST_ATTN_NORM);
}

void tk_gemma_feed_forward(tk_builder *b)
{
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_PRE_FFN_NORM);
    tk_build_feed_forward(b, TK_SLOT_BRANCH, TK_SLOT_NORMED);
}

/* A GGUF does not record it. It is the usual one in every released model but the 27B, known by its depth. */
double tk_gemma_attention_scale(const tk_builder *b, int layers_of_27b)
{
    const tk_hyperparameters *p = &b->parameters;
    if (!b->settings.gguf) return 1 / sqrt(tk_settings_never_null(&b->settings, "query_pre_attn_scalar", 256));
    return p->n_layers == layers_of_27b ? 1 / sqrt((double)p->width / p->n_heads) : 0;
}

double tk_gemma_soft_cap(const tk_builder *b, const char *key, double fallback)
{
    if (tk_settings_is_on(&b->settings, key)) return tk_settings_positive(&b->settings, key, TK_REQUIRED);
    return tk_settings_has(&b->settings, key) || tk_settings_is_null(&b->settings, key) ? 0 : fallback;
}

static void layer(tk_builder *b)
{
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_ATTN_NORM);
    tk_build_qkv(b, TK_SLOT_NORMED);
    tk_gemma_attend(b, 0);
    tk_gemma_feed_forward(b);
    tk_gemma_add_normed(b, TK_WEIGHT_POST_FFN_NORM);
}

void tk_gemma2_build(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    tk_hyperparameters defaults = {.n_kv_heads = 4,
                                   .head_dim = 256,
                                   .context = 8192,
                                   .norm_epsilon = 1e-6,
                                   .gelu = true,
                                   .features = TK_HAS_SCORE_CAP | TK_HAS_LOGIT_CAP,
                                   .tied = true,
                                   .norms_less_one = true};
    defaults.qkv_bias = defaults.attention_output_bias = tk_settings_flag(settings, "attention_bias", false);
    if (!tk_build_begin(b, defaults)) return;
    b->parameters.attention_scale = tk_gemma_attention_scale(b, LAYERS_OF_27B);
    b->parameters.score_cap = tk_gemma_soft_cap(b, "attn_logit_softcapping", 50);
    b->parameters.logit_cap = tk_gemma_soft_cap(b, "final_logit_softcapping", 30);
    /* The first GGUFs state neither the caps nor the window. */
    const bool is_unstated = settings->gguf && !tk_settings_has(settings, "attention.sliding_window");
    const int window = is_unstated ? 4096 : tk_hyperparameters_window(settings, 4096);
    tk_build_windows(b, (tk_sliding_pattern){.window = window, .period = 2});
    tk_rope_add(b, (tk_rope_options){.theta = 1e4});
    tk_build_decoder(b, sqrt(b->parameters.width), layer);
}
