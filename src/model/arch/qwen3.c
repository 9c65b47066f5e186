/* Qwen3 (dense): Llama's layer with a norm on each head of Q and K. */
#include "model/arch/architectures.h"

void tk_qwen3_attention(tk_builder *b)
{
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_ATTN_NORM);
    tk_build_qkv(b, TK_SLOT_NORMED);
    tk_build_head_norm(b, TK_SLOT_QUERY, TK_WEIGHT_ATTN_Q_NORM);
    tk_build_head_norm(b, TK_SLOT_KEY, TK_WEIGHT_ATTN_K_NORM);
    tk_build_attention(b, 0);
    tk_build_matmul(b, TK_SLOT_BRANCH, TK_SLOT_ATTENDED, TK_WEIGHT_ATTN_OUTPUT);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
}

static void layer(tk_builder *b)
{
    tk_qwen3_attention(b);
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_FFN_NORM);
    tk_build_feed_forward(b, TK_SLOT_BRANCH, TK_SLOT_NORMED);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
}

void tk_qwen3_build(tk_builder *b)
{
    tk_hyperparameters defaults = {.head_dim = 128, .context = 32768, .norm_epsilon = 1e-6};
    defaults.qkv_bias = defaults.attention_output_bias = tk_settings_flag(&b->settings, "attention_bias", false);
    if (!tk_build_begin(b, defaults)) return;
    tk_qwen2_windows(b);
    tk_rope_add(b, (tk_rope_options){.theta = 1e4});
    tk_build_decoder(b, 1, layer);
}
