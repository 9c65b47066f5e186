/* Qwen3's expert models, Qwen3-Coder among them: Qwen3's attention, then experts. */
#include "model/arch/architectures.h"
#include "model/builder/experts.h"

static void layer(tk_builder *b)
{
    tk_qwen3_attention(b);
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_FFN_NORM);
    tk_build_experts(b);
}

void tk_qwen3moe_build(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    tk_hyperparameters defaults = {.n_kv_heads = 4, .context = 32768, .norm_epsilon = 1e-6, .has_experts = true};
    defaults.qkv_bias = defaults.attention_output_bias = tk_settings_flag(settings, "attention_bias", false);
    if (!tk_build_begin(b, defaults)) return;
    const bool normalized = tk_settings_flag(settings, "norm_topk_prob", false);
    tk_experts_read(b, (tk_experts){.count = 128, .n_chosen = 8, .normalized = normalized}, 768, 0);
    if (settings->gguf || tk_settings_flag(settings, "use_sliding_window", false))
        tk_build_windows(b, (tk_sliding_pattern){.window = tk_hyperparameters_window(settings, 4096)});
    tk_rope_add(b, (tk_rope_options){.theta = 1e4});
    tk_build_decoder(b, 1, layer);
}
