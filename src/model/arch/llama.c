/* Llama 1 to 3 and SmolLM2; and Mistral, which adds a sliding window. */
#include "model/arch/architectures.h"

void tk_llama_attention(tk_builder *b, int rope)
{
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_ATTN_NORM);
    tk_build_qkv(b, TK_SLOT_NORMED);
    tk_build_attention(b, rope);
    tk_build_matmul(b, TK_SLOT_BRANCH, TK_SLOT_ATTENDED, TK_WEIGHT_ATTN_OUTPUT);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
}

void tk_llama_layer_with_rope(tk_builder *b, int rope)
{
    tk_llama_attention(b, rope);
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_FFN_NORM);
    tk_build_feed_forward(b, TK_SLOT_BRANCH, TK_SLOT_NORMED);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
}

void tk_llama_layer(tk_builder *b)
{
    tk_llama_layer_with_rope(b, 0);
}

static void build(tk_builder *b, tk_hyperparameters defaults, int window)
{
    if (!tk_build_begin(b, defaults)) return;
    tk_build_windows(b, (tk_sliding_pattern){.window = window});
    /* The GGUF converter reorders each head of Q and K, so that a pair's values are neighbours. */
    tk_rope_add(b, (tk_rope_options){.theta = 1e4, .adjacent = b->settings.gguf != NULL});
    tk_build_decoder(b, 1, tk_llama_layer);
}

tk_hyperparameters tk_llama_with_biases(const tk_builder *b, tk_hyperparameters defaults)
{
    defaults.qkv_bias = defaults.attention_output_bias = tk_settings_flag(&b->settings, "attention_bias", false);
    defaults.ffn_bias = tk_settings_flag(&b->settings, "mlp_bias", false);
    return defaults;
}

void tk_llama_build(tk_builder *b)
{
    const tk_hyperparameters defaults =
        tk_llama_with_biases(b, (tk_hyperparameters){.context = 2048, .norm_epsilon = 1e-6});
    /* In a GGUF, Mistral is called llama too. */
    build(b, defaults, b->settings.gguf ? tk_hyperparameters_window(&b->settings, 0) : 0);
}

void tk_mistral_build(tk_builder *b)
{
    build(b, (tk_hyperparameters){.n_kv_heads = 8, .context = 131072, .norm_epsilon = 1e-6},
          tk_hyperparameters_window(&b->settings, 4096));
}
