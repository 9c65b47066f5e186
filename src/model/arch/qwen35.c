/* Qwen3.5's language models: three recurrent layers to each one of gated attention, with a plain feed-forward block or
 * with experts. */
#include "model/arch/architectures.h"
#include "model/builder/delta_net.h"
#include "model/builder/experts.h"
#include "model/builder/images.h"

static void gated_attention(tk_builder *b)
{
    tk_build_gated_qkv(b, TK_SLOT_NORMED);
    tk_build_head_norm(b, TK_SLOT_QUERY, TK_WEIGHT_ATTN_Q_NORM);
    tk_build_head_norm(b, TK_SLOT_KEY, TK_WEIGHT_ATTN_K_NORM);
    tk_build_attention(b, 0);
    tk_build_select(b, "select_gate", TK_SLOT_ATTENTION_GATE);
    tk_build_binary(b, TK_OP_SIGMOID_GATE, "attn_weigh", TK_SLOT_ATTENDED, TK_SLOT_ATTENTION_GATE);
    tk_build_matmul(b, TK_SLOT_BRANCH, TK_SLOT_ATTENDED, TK_WEIGHT_ATTN_OUTPUT);
}

static void layer(tk_builder *b)
{
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_ATTN_NORM);
    (tk_build_layer(b)->state == TK_STATE_RECURRENT ? tk_build_delta_net : gated_attention)(b);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);

    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_POST_ATTN_NORM);
    if (b->model->experts.count) {
        tk_build_experts(b);
    } else {
        tk_build_feed_forward(b, TK_SLOT_BRANCH, TK_SLOT_NORMED);
        tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
    }
}

static void build(tk_builder *b, tk_hyperparameters defaults)
{
    defaults.n_heads = 16;
    defaults.head_dim = 256;
    defaults.n_vocab = 248320;
    defaults.context = 32768;
    defaults.norm_epsilon = 1e-6;
    defaults.norms_less_one = defaults.has_rope_sections = defaults.has_draft_layers = true;
    defaults.tied = tk_settings_flag(&b->outer, "tie_word_embeddings", false);
    defaults.qkv_bias = defaults.attention_output_bias = tk_settings_flag(&b->settings, "attention_bias", false);
    defaults.features = TK_HAS_RECURRENT_LAYERS;
    if (!tk_build_begin(b, defaults)) return;
    tk_delta_net_read(b);
    tk_bind_respell(&b->binder, "ssm_dt.bias", "ssm_dt"); /* Ollama's */
    if (defaults.has_experts)
        tk_experts_read(b, (tk_experts){.count = 256, .n_chosen = 8, .normalized = true}, 512, 512);
    tk_rope_add(b, (tk_rope_options){.theta = 1e4, .partial = true, .usual_part = 0.25});
    tk_build_rope_sections(b, 11, 10);
    tk_build_decoder(b, 1, layer);
}

void tk_qwen35_build(tk_builder *b)
{
    build(b, (tk_hyperparameters){.n_layers = 32, .width = 4096, .ffn_width = 12288, .n_kv_heads = 4});
}

void tk_qwen35moe_build(tk_builder *b)
{
    build(b, (tk_hyperparameters){.n_layers = 40, .width = 2048, .n_kv_heads = 2, .has_experts = true});
}
