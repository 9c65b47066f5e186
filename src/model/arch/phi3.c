/* Phi-3, Phi-3.5 and Phi-4: Llama's layer, with Q, K and V in one tensor and gate and up in another. */
#include "model/arch/architectures.h"

void tk_phi3_build(tk_builder *b)
{
    const tk_hyperparameters defaults = {
        .context = 4096, .norm_epsilon = 1e-5, .joined_qkv = true, .joined_gate_up = true};
    if (!tk_build_begin(b, defaults)) return;
    tk_build_windows(b, (tk_sliding_pattern){.window = tk_hyperparameters_window(&b->settings, 0)});
    tk_rope_add(b,
                (tk_rope_options){.theta = 1e4, .partial = true, .yarn_is_longrope = true, .original_context = 4096});
    tk_build_decoder(b, 1, tk_llama_layer);
}
