/* Qwen2 and Qwen2.5: Llama's layer with biases on Q, K and V, and an optional window in the later layers. */
#include <limits.h>

#include "model/arch/architectures.h"

void tk_qwen2_windows(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    tk_sliding_pattern pattern = {0};
    if (settings->gguf || tk_settings_flag(settings, "use_sliding_window", false)) {
        pattern.window = tk_hyperparameters_window(settings, 4096);
        pattern.first_sliding = settings->gguf ? 0 : tk_settings_int(settings, "max_window_layers", 28, 0, INT_MAX);
    }
    tk_build_windows(b, pattern);
}

void tk_qwen2_build(tk_builder *b)
{
    if (!tk_build_begin(b, (tk_hyperparameters){.context = 32768, .norm_epsilon = 1e-6, .qkv_bias = true})) return;
    tk_qwen2_windows(b);
    tk_rope_add(b, (tk_rope_options){.theta = 1e4});
    tk_build_decoder(b, 1, tk_llama_layer);
}
