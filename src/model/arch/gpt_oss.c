/* gpt-oss: attention with sinks and a short window in every other layer, then experts with biases and a clamped gate.
 */
#include "model/arch/architectures.h"
#include "model/builder/experts.h"

static void layer(tk_builder *b)
{
    tk_llama_attention(b, 0);
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_POST_ATTN_NORM);
    tk_build_experts(b);
}

void tk_gpt_oss_build(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    tk_hyperparameters defaults = {.n_kv_heads = 8,
                                   .head_dim = 64,
                                   .context = 131072,
                                   .norm_epsilon = 1e-5,
                                   .has_experts = true,
                                   .features = TK_HAS_SINKS | TK_HAS_CLAMPED_EXPERTS};
    defaults.qkv_bias = defaults.attention_output_bias = tk_settings_flag(settings, "attention_bias", true);
    if (!tk_build_begin(b, defaults)) return;
    tk_bind_respell(&b->binder, "mlp.gate.", "mlp.router.");
    /* Ollama's names. */
    tk_bind_respell(&b->binder, "attn_output", "attn_out");
    tk_bind_respell(&b->binder, "attn_sinks.weight", "attn_sinks");
    tk_bind_respell(&b->binder, "post_attention_norm", "ffn_norm");

    if (tk_settings_positive(settings, "swiglu_limit", TK_CLAMP_LIMIT) != TK_CLAMP_LIMIT)
        tk_settings_refuse(settings, "swiglu_limit", TK_UNSUPPORTED, "want %g", TK_CLAMP_LIMIT);
    if ((float)tk_settings_positive(settings, "swiglu_alpha", TK_CLAMP_GAIN) != TK_CLAMP_GAIN)
        tk_settings_refuse(settings, "swiglu_alpha", TK_UNSUPPORTED, "want %g", TK_CLAMP_GAIN);
    const int expert_width = tk_settings_int(settings, "intermediate_size", 2880, 1, TK_MAX_WIDTH);
    tk_experts_read(b, (tk_experts){.count = 128, .n_chosen = 4, .normalized = true}, expert_width, 0);
    tk_build_windows(b, (tk_sliding_pattern){.window = tk_hyperparameters_window(settings, 128), .period = 2});
    tk_rope_add(b, (tk_rope_options){.theta = 150000, .must_be_stated = true, .is_exact_yarn = true});
    tk_build_decoder(b, 1, layer);
}
