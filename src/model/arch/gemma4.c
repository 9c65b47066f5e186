/* Gemma 4's language models. They have Gemma 3's layer, with wider heads where it does not slide. The small ones add an
 * embedding for each layer, and their last layers share keys and values. One has experts beside each dense block. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "model/arch/architectures.h"
#include "model/builder/experts.h"
#include "model/builder/layer_inputs.h"

enum { FULL_ROPE, SLIDING_ROPE };

static bool holds(const tk_builder *b, tk_weight_name name)
{
    return tk_bind_peek(&b->binder, tk_build_module(b, name).text, "weight") != NULL;
}

static bool values_are_keys(const tk_builder *b)
{
    if (b->settings.gguf)
        return holds(b, (tk_weight_name){"attn_k", NULL}) && !holds(b, (tk_weight_name){"attn_v", NULL});
    return !tk_build_layer(b)->window && tk_settings_flag(&b->settings, "attention_k_eq_v", false);
}

static void norm_values(tk_builder *b, tk_slot projected)
{
    tk_op norm = tk_build_op(b, TK_OP_NORM, "attn_v_norm", TK_SLOT_VALUE, projected);
    norm.vector_floats = norm.norm_width = tk_build_layer(b)->head_dim;
    float *ones = tk_calloc((size_t)norm.norm_width, sizeof *ones);
    if (!ones) TK_FAIL_FIRST_MEMORY(b->settings.first);
    for (int i = 0; ones && i < norm.norm_width; i++) ones[i] = 1;
    norm.vector = ones;
    tk_build_append(b, norm);
}

static void attention(tk_builder *b)
{
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_ATTN_NORM);
    if (tk_build_layer(b)->state == TK_STATE_SHARED) {
        tk_build_qkv(b, TK_SLOT_NORMED);
        /* Published files hold its unused weights. */
        tk_bind_ignore(&b->binder, tk_build_module(b, (tk_weight_name){"attn_k", "self_attn.k_"}).text);
        tk_bind_ignore(&b->binder, tk_build_module(b, (tk_weight_name){"attn_v", "self_attn.v_"}).text);
    } else if (values_are_keys(b)) {
        tk_build_matmul(b, TK_SLOT_QUERY, TK_SLOT_NORMED, TK_WEIGHT_ATTN_Q);
        tk_build_matmul(b, TK_SLOT_KEY, TK_SLOT_NORMED, TK_WEIGHT_ATTN_K);
        norm_values(b, TK_SLOT_KEY);
    } else {
        tk_build_qkv(b, TK_SLOT_NORMED);
        norm_values(b, TK_SLOT_VALUE);
    }
    tk_build_head_norm(b, TK_SLOT_KEY, TK_WEIGHT_ATTN_K_NORM);
    tk_build_head_norm(b, TK_SLOT_QUERY, TK_WEIGHT_ATTN_Q_NORM);
    tk_gemma_attend(b, tk_build_layer(b)->window ? SLIDING_ROPE : FULL_ROPE);
}

/* BRANCH, which holds the dense block's result, becomes the sum of both blocks'. */
static void add_experts(tk_builder *b)
{
    const int width = b->parameters.width;
    tk_build_norm(b, TK_SLOT_BRANCH, TK_SLOT_BRANCH, TK_WEIGHT_POST_DENSE_NORM);
    tk_build_scaled_norm(b, tk_build_op(b, TK_OP_NORM, "router_norm", TK_SLOT_SECOND_BRANCH, TK_SLOT_RESIDUAL),
                         tk_build_module(b, (tk_weight_name){"ffn_gate_inp.scale", "router.scale"}).text, width,
                         1 / sqrt(width));
    tk_build_norm(b, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_WEIGHT_PRE_EXPERTS_NORM);
    tk_build_routed_experts(b, TK_SLOT_SECOND_BRANCH, TK_SLOT_SECOND_BRANCH,
                            &(tk_weight_name){"ffn_down_exps.scale", "router.per_expert_scale"});
    tk_build_norm(b, TK_SLOT_SECOND_BRANCH, TK_SLOT_SECOND_BRANCH, TK_WEIGHT_POST_EXPERTS_NORM);
    tk_build_add(b, TK_SLOT_BRANCH, TK_SLOT_SECOND_BRANCH);
}

static void scale_output(tk_builder *b)
{
    const tk_module_name name = tk_build_module(b, (tk_weight_name){"layer_output_scale.weight", "layer_scalar"});
    if (b->settings.gguf && !tk_bind_peek(&b->binder, name.text, NULL)) return;
    float *scale = tk_bind_vector(&b->binder, name.text, NULL, tk_all_rows(1));
    tk_build_scale(b, "layer_output_scale", TK_SLOT_RESIDUAL, scale ? *scale : 1);
    tk_free(scale);
}

static void layer(tk_builder *b)
{
    const bool has_own_input = b->widths[TK_SLOT_LAYER_INPUTS] > 0;
    if (has_own_input && b->layer == 0) tk_build_layer_inputs(b);
    attention(b);
    tk_gemma_feed_forward(b);
    if (b->model->experts.count) add_experts(b);
    tk_gemma_add_normed(b, TK_WEIGHT_POST_FFN_NORM);
    if (has_own_input) {
        tk_build_layer_input_block(b);
        tk_gemma_add_normed(b, TK_WEIGHT_POST_INPUT_NORM);
    }
    scale_output(b);
}

/* transformers 5 lists the full layers' sizes by layer, where earlier versions name them once. */
static tk_settings find_layer_settings(const tk_settings *settings, int layer)
{
    const tk_settings all = tk_settings_within(settings, "per_layer_config");
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)all.json, key, value) {
        if (strtol(key, NULL, 10) != layer) continue;
        const size_t n_known = !!json_object_get(value, "head_dim") + !!json_object_get(value, "num_key_value_heads");
        if (json_object_size(value) > n_known)
            tk_settings_refuse(&all, key, TK_UNSUPPORTED, "a layer may set only head_dim and num_key_value_heads");
        return tk_settings_within(&all, key);
    }
    return tk_settings_within(&all, "");
}

static void read_folder_heads(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    tk_hyperparameters *p = &b->parameters;
    const bool is_listed = tk_settings_has(settings, "per_layer_config");
    int full_size = 0;
    for (int i = 0; i < p->n_layers; i++) {
        tk_layer *layer = &b->model->layers[i];
        if (!is_listed && layer->window) continue;
        const tk_settings own = is_listed ? find_layer_settings(settings, i) : *settings;
        const char *size_key = is_listed ? "head_dim" : "global_head_dim";
        const char *kv_key = is_listed ? "num_key_value_heads" : "num_global_key_value_heads";
        layer->head_dim = tk_hyperparameters_head_dim(&own, size_key, is_listed ? layer->head_dim : 512);
        if (is_listed || tk_settings_flag(settings, "attention_k_eq_v", false))
            layer->n_kv_heads = tk_settings_int(&own, kv_key, layer->n_kv_heads, 1, TK_MAX_HEADS);
        if (layer->n_heads % layer->n_kv_heads != 0)
            tk_settings_refuse(&own, kv_key, TK_INVALID, "want a divisor of the %d attention heads", layer->n_heads);
        if (!layer->window && !full_size) full_size = p->head_dim = layer->head_dim;
        if (layer->head_dim != (layer->window ? p->sliding_head_dim : full_size))
            tk_settings_refuse(&own, size_key, TK_UNSUPPORTED, "want one head size for each kind of layer");
    }
}

/* The 12B's folder has a model_type of its own, with other defaults. */
static bool is_unified(const tk_builder *b)
{
    return strcmp(b->model->architecture, "gemma4_unified") == 0;
}

static void read_layers(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    tk_model *model = b->model;
    const int window = tk_hyperparameters_window(settings, is_unified(b) ? 1024 : 512);
    tk_build_windows(b, (tk_sliding_pattern){.window = window, .period = 6});
    if (!settings->gguf) {
        model->layers[model->n_layers - 1].window = 0; /* transformers insists on that */
        read_folder_heads(b);
    }
    const char *sharing_key = tk_settings_key(settings, "attention.shared_kv_layers", "num_kv_shared_layers");
    const int n_sharing = tk_settings_int(settings, sharing_key, 0, 0, model->n_layers);
    tk_build_shared_kv(b, n_sharing);
    if (tk_settings_flag(settings, "use_double_wide_mlp", false))
        for (int i = model->n_layers - n_sharing; i < model->n_layers; i++) model->layers[i].ffn_width *= 2;
}

void tk_gemma4_build(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    tk_hyperparameters defaults = {.n_layers = 30,
                                   .width = 2304,
                                   .ffn_width = 9216,
                                   .n_heads = 8,
                                   .n_kv_heads = 4,
                                   .head_dim = 256,
                                   .n_vocab = 262144,
                                   .context = is_unified(b) ? 262144 : 131072,
                                   .norm_epsilon = 1e-6,
                                   .gelu = true,
                                   .has_experts = true,
                                   .has_sliding_heads = true,
                                   .features = TK_HAS_LOGIT_CAP | TK_HAS_DENSE_BLOCKS | TK_HAS_LAYER_CONFIG,
                                   .tied = true};
    defaults.qkv_bias = defaults.attention_output_bias = tk_settings_flag(settings, "attention_bias", false);
    if (!tk_build_begin(b, defaults)) return;
    b->parameters.attention_scale = 1;
    b->parameters.logit_cap = tk_gemma_soft_cap(b, "final_logit_softcapping", 0);
    read_layers(b);
    if (!is_unified(b)) tk_layer_inputs_read(b);

    if (tk_settings_is_on(settings, tk_settings_key(settings, "expert_count", "enable_moe_block"))) {
        tk_experts_read(b, (tk_experts){.count = 128, .n_chosen = 8, .normalized = true}, TK_REQUIRED, 0);
        b->widths[TK_SLOT_SECOND_BRANCH] = b->parameters.width;
        tk_bind_respell(&b->binder, "mlp.experts.", "experts.");
        tk_bind_respell(&b->binder, "mlp.gate.", "router.proj.");
        tk_bind_respell(&b->binder, "ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale"); /* Ollama's */
    }
    tk_rope_add(b, (tk_rope_options){.theta = 1e6, .layer_type = "full_attention", .is_proportional = true});
    tk_rope_add(b, (tk_rope_options){.theta = 1e4,
                                     .theta_key = tk_settings_key(settings, "rope.freq_base_swa", NULL),
                                     .layer_type = "sliding_attention",
                                     .sliding = true});
    tk_build_decoder(b, sqrt(b->parameters.width), layer);
}
