/* SmolLM3: Llama's layer, without RoPE in every fourth. */
#include <limits.h>

#include "model/arch/architectures.h"

static void layer(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    const int period = tk_settings_int(settings, "no_rope_layer_interval", 4, 1, INT_MAX);
    /* Despite its name, a folder's list has a 1 for each layer with RoPE. */
    const char *key = tk_settings_key(settings, "attention.rope_pattern", "no_rope_layers");
    const int rotates =
        tk_settings_layer_int(settings, key, b->layer, b->model->n_layers, (b->layer + 1) % period != 0, 0, 1);
    tk_llama_layer_with_rope(b, rotates ? 0 : TK_NO_ROPE);
}

void tk_smollm3_build(tk_builder *b)
{
    const tk_hyperparameters defaults = {
        .n_kv_heads = 4, .context = 32768, .norm_epsilon = 1e-6, .tied = true, .features = TK_HAS_ROPE_PATTERN};
    if (!tk_build_begin(b, tk_llama_with_biases(b, defaults))) return;
    if (tk_settings_flag(&b->settings, "use_sliding_window", false))
        tk_settings_refuse(&b->settings, "use_sliding_window", TK_UNSUPPORTED, "SmolLM3 runs only without a window");
    tk_build_windows(b, (tk_sliding_pattern){0});
    tk_rope_add(b, (tk_rope_options){.theta = 2e6, .adjacent = b->settings.gguf != NULL});
    tk_build_decoder(b, 1, layer);
}
