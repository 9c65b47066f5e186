/* Qwen3-VL's language models: Qwen3's layers, with positions in two dimensions for an image, and with deepstack. */
#include "model/arch/architectures.h"
#include "model/builder/experts.h"
#include "model/builder/images.h"

static void layer(tk_builder *b)
{
    tk_qwen3_attention(b);
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_FFN_NORM);
    if (b->model->experts.count) {
        tk_build_experts(b);
    } else {
        tk_build_feed_forward(b, TK_SLOT_BRANCH, TK_SLOT_NORMED);
        tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
    }
    tk_build_deepstack(b);
}

static void build(tk_builder *b, tk_hyperparameters defaults)
{
    defaults.context = 128000;
    defaults.norm_epsilon = 1e-6;
    defaults.has_rope_sections = true;
    defaults.tied = tk_settings_flag(&b->outer, "tie_word_embeddings", false);
    defaults.qkv_bias = defaults.attention_output_bias = tk_settings_flag(&b->settings, "attention_bias", false);
    if (!tk_build_begin(b, defaults)) return;
    if (defaults.has_experts) tk_experts_read(b, (tk_experts){.count = 60, .n_chosen = 4, .normalized = true}, 1408, 0);
    tk_rope_add(b, (tk_rope_options){.theta = 5e5});
    tk_build_rope_sections(b, 20, 20);
    tk_build_decoder(b, 1, layer);
}

void tk_qwen3vl_build(tk_builder *b)
{
    build(b, (tk_hyperparameters){.head_dim = 128});
}

void tk_qwen3vlmoe_build(tk_builder *b)
{
    build(b, (tk_hyperparameters){.has_experts = true});
}
