/* LFM2 and LFM2.5: mostly short gated convolutions, with Qwen3's attention in a few layers. The larger ones have
 * experts after their first layers. */
#include <math.h>

#include "base/memory.h"
#include "base/util.h"
#include "model/arch/architectures.h"
#include "model/builder/experts.h"

enum { SIGMOID_GATING = 2 };

static float *bind_taps(tk_builder *b)
{
    const int taps = b->model->recurrent.taps, width = b->parameters.width;
    float *by_channel = tk_bind_filters(
        &b->binder, tk_build_module(b, (tk_weight_name){"shortconv.conv", "conv.conv"}).text, taps, width);
    float *by_tap = by_channel ? tk_calloc((size_t)taps * width, sizeof *by_tap) : NULL;
    if (by_channel && !by_tap) TK_FAIL_FIRST_MEMORY(b->settings.first);
    for (int i = 0; by_tap && i < taps * width; i++) by_tap[i] = by_channel[i % width * taps + i / width];
    tk_free(by_channel);
    return by_tap;
}

static void convolution(tk_builder *b)
{
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_ATTN_NORM);
    tk_build_matmul(b, TK_SLOT_DELTA_INPUT, TK_SLOT_NORMED, TK_WEIGHT_CONVOLUTION_INPUT);
    b->stage = TK_STAGE_ATTENTION;
    tk_op op = tk_build_op(b, TK_OP_CONVOLVE, "shortconv", TK_SLOT_RECALLED, TK_SLOT_DELTA_INPUT);
    op.vector = bind_taps(b);
    op.vector_floats = b->model->recurrent.taps * op.out_width;
    tk_build_append(b, op);
    b->stage = TK_STAGE_G2;
    tk_build_select(b, "select_residual", TK_SLOT_RESIDUAL);
    tk_build_select(b, "select_recalled", TK_SLOT_RECALLED);
    tk_build_matmul(b, TK_SLOT_BRANCH, TK_SLOT_RECALLED, TK_WEIGHT_CONVOLUTION_OUTPUT);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
}

static void layer(tk_builder *b)
{
    (tk_build_layer(b)->state == TK_STATE_RECURRENT ? convolution : tk_qwen3_attention)(b);
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_FFN_NORM);
    if (tk_build_layer(b)->ffn_width) {
        tk_build_feed_forward(b, TK_SLOT_BRANCH, TK_SLOT_NORMED);
    } else {
        const tk_weight_name bias = {"exp_probs_b.bias", "feed_forward.expert_bias"};
        const bool has_bias = b->settings.gguf ? tk_bind_peek(&b->binder, tk_build_module(b, bias).text, NULL) != NULL
                                               : tk_settings_flag(&b->settings, "use_expert_bias", true);
        tk_build_routed_experts(b, TK_SLOT_BRANCH, TK_SLOT_NORMED, has_bias ? &bias : NULL);
    }
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
}

static void read_folder_kinds(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    const int n_layers = b->model->n_layers;
    bool convolves[TK_MAX_LAYERS] = {false};
    if (tk_settings_has(settings, "layer_types")) {
        tk_settings_flags(settings, "layer_types", "full_attention", "conv", n_layers, convolves);
    } else if (tk_settings_has(settings, "full_attn_idxs")) {
        const int count = (int)json_array_size(json_object_get(settings->json, "full_attn_idxs"));
        for (int i = 0; i < n_layers; i++) convolves[i] = true;
        for (int i = 0; i < TK_MIN(count, n_layers); i++)
            convolves[tk_settings_layer_int(settings, "full_attn_idxs", i, count, 0, 0, n_layers - 1)] = false;
    }
    for (int i = 0; i < n_layers; i++)
        if (convolves[i]) b->model->layers[i].state = TK_STATE_RECURRENT;
}

static void read_convolutions(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    tk_model *model = b->model;
    tk_recurrent_shape *shape = &model->recurrent;
    if (!settings->gguf) read_folder_kinds(b);
    for (int i = 0; i < model->n_layers; i++) shape->n_layers += model->layers[i].state == TK_STATE_RECURRENT;
    if (shape->n_layers == model->n_layers)
        tk_settings_refuse(settings, tk_settings_key(settings, "attention.head_count_kv", "layer_types"),
                           TK_UNSUPPORTED, "at least one layer must have attention");
    if (tk_settings_is_on(settings, "attention.sliding_window"))
        tk_settings_refuse(settings, "attention.sliding_window", TK_UNSUPPORTED, "LFM2 runs only without a window");
    if (tk_settings_flag(settings, "conv_bias", false))
        tk_settings_refuse(settings, "conv_bias", TK_UNSUPPORTED, "a convolution's bias is not supported");

    shape->taps = tk_settings_int(settings, tk_settings_key(settings, "shortconv.l_cache", "conv_L_cache"),
                                  settings->gguf ? TK_REQUIRED : 3, 2, TK_MAX_TAPS);
    shape->value_dim = TK_CONVOLVED_CHANNELS;
    while (model->width % shape->value_dim != 0) shape->value_dim /= 2;
    shape->n_key_heads = shape->n_value_heads = model->width / shape->value_dim;
    b->widths[TK_SLOT_DELTA_INPUT] = 3 * model->width;
    b->widths[TK_SLOT_RECALLED] = model->width;
}

/* A dense model's folder states a width that is then adjusted, and some GGUFs repeat it unadjusted. */
static int read_dense_width(const tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    const int stated = tk_settings_int(settings, "block_ff_dim", b->model->layers->ffn_width, 1, TK_MAX_WIDTH);
    const tk_tensor *gate = tk_bind_peek(&b->binder, "blk.0.ffn_gate", "weight");
    double width = gate ? (double)gate->dims[1] : stated;
    if (!settings->gguf && tk_settings_flag(settings, "block_auto_adjust_ff_dim", true)) {
        const int step = tk_settings_int(settings, "block_multiple_of", 256, 1, TK_MAX_WIDTH);
        width = floor(2 * width / 3);
        if (!tk_settings_is_null(settings, "block_ffn_dim_multiplier"))
            width = step * ceil(floor(width * tk_settings_positive(settings, "block_ffn_dim_multiplier", 1)) / step);
    }
    if (width >= 1 && width <= TK_MAX_WIDTH) return (int)width;
    TK_FAIL_FIRST(settings->first, TK_LIMIT, "the feed-forward width comes to %g: want 1 to %d", width, TK_MAX_WIDTH);
    return 1;
}

static bool begin(tk_builder *b, tk_hyperparameters defaults)
{
    static const char *const folder_names[][2] = {
        {"input_layernorm", "operator_norm"},
        {"post_attention_layernorm", "ffn_norm"},
        {"self_attn.o_proj", "self_attn.out_proj"},
        {"self_attn.q_norm", "self_attn.q_layernorm"},
        {"self_attn.k_norm", "self_attn.k_layernorm"},
        {".mlp.", ".feed_forward."},
        {".gate_proj.", ".w1."},
        {".up_proj.", ".w3."},
        {".down_proj.", ".w2."},
        {"model.norm.", "model.embedding_norm."},
    };
    const tk_settings *settings = &b->settings;
    for (size_t i = 0; !settings->gguf && i < TK_COUNT(folder_names); i++)
        tk_bind_respell(&b->binder, folder_names[i][0], folder_names[i][1]);
    tk_bind_respell(&b->binder, "output_norm", "token_embd_norm"); /* Ollama's files have the usual name */

    defaults.n_kv_heads = 8;
    defaults.context = 128000;
    defaults.norm_epsilon = tk_settings_never_null(settings, "norm_eps", 1e-5);
    defaults.tied = tk_settings_flag(settings, "tie_embedding", true);
    defaults.features = TK_HAS_RECURRENT_LAYERS | TK_HAS_DENSE_BLOCKS;
    if (!tk_build_begin(b, defaults)) return false;
    read_convolutions(b);
    tk_rope_add(b, (tk_rope_options){.theta = 1e6});
    return true;
}

void tk_lfm2_build(tk_builder *b)
{
    if (!begin(b, (tk_hyperparameters){.ffn_width = 12288})) return;
    const int width = read_dense_width(b);
    for (int i = 0; i < b->model->n_layers; i++) b->model->layers[i].ffn_width = width;
    tk_build_decoder(b, 1, layer);
}

void tk_lfm2moe_build(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    if (!begin(b, (tk_hyperparameters){.ffn_width = 7168, .has_experts = true})) return;
    if (tk_settings_int(settings, "expert_gating_func", SIGMOID_GATING, 0, 8) != SIGMOID_GATING)
        tk_settings_refuse(settings, "expert_gating_func", TK_UNSUPPORTED, "want %d, for sigmoids", SIGMOID_GATING);
    const bool normalized = tk_settings_flag(settings, "norm_topk_prob", true);
    tk_experts_read(b, (tk_experts){.count = 32, .n_chosen = 4, .normalized = normalized, .by_sigmoid = true}, 1792, 0);
    const char *dense_key = tk_settings_key(settings, "leading_dense_block_count", "num_dense_layers");
    for (int i = tk_settings_int(settings, dense_key, settings->gguf ? 0 : 2, 0, TK_MAX_LAYERS); i < b->model->n_layers;
         i++)
        b->model->layers[i].ffn_width = 0;
    tk_build_decoder(b, 1, layer);
}
