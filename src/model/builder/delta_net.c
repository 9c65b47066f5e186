#include "model/builder/delta_net.h"

#include <limits.h>
#include <math.h>

#include "base/memory.h"
#include "base/util.h"

static void read_kinds(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    tk_model *model = b->model;
    bool recurs[TK_MAX_LAYERS] = {false};
    const char *key = tk_settings_key(settings, "attention.recurrent_layers", "layer_types");
    bool is_marked = false; /* Ollama's files give such layers no KV heads */
    for (int i = 0; i < model->n_layers; i++) is_marked |= recurs[i] = model->layers[i].state == TK_STATE_RECURRENT;
    if (is_marked) {
        key = "attention.head_count_kv";
    } else if (tk_settings_has(settings, key)) {
        tk_settings_flags(settings, key, "full_attention", "linear_attention",
                          model->n_layers + b->binder.spare_layers.count, recurs);
    } else {
        key = "full_attention_interval";
        const int period = tk_settings_int(settings, key, 4, 1, INT_MAX);
        for (int i = 0; i < model->n_layers; i++) recurs[i] = (i + 1) % period != 0;
    }

    for (int i = 0; i < model->n_layers; i++) {
        if (recurs[i]) model->layers[i].state = TK_STATE_RECURRENT;
        model->recurrent.n_layers += recurs[i];
    }
    if (model->recurrent.n_layers == model->n_layers)
        tk_settings_refuse(settings, key, TK_UNSUPPORTED, "at least one layer must have attention");
}

static int read_size(const tk_settings *settings, const char *key, int fallback, int min, int max)
{
    return tk_settings_int(settings, key, settings->gguf ? TK_REQUIRED : fallback, min, max);
}

static void read_sizes(const tk_settings *settings, tk_recurrent_shape *shape)
{
    const char *heads_key = tk_settings_key(settings, "ssm.group_count", "linear_num_key_heads");
    shape->n_key_heads = read_size(settings, heads_key, 16, 1, TK_MAX_HEADS);
    shape->n_value_heads = read_size(
        settings, tk_settings_key(settings, "ssm.time_step_rank", "linear_num_value_heads"), 32, 1, TK_MAX_HEADS);
    if (shape->n_value_heads % shape->n_key_heads != 0)
        tk_settings_refuse(settings, heads_key, TK_INVALID, "want a divisor of the %d value heads",
                           shape->n_value_heads);

    const char *dim_key = tk_settings_key(settings, "ssm.state_size", "linear_key_head_dim");
    shape->key_dim = read_size(settings, dim_key, 128, 2, TK_MAX_HEAD_DIM);
    if (shape->key_dim % 2 != 0) tk_settings_refuse(settings, dim_key, TK_INVALID, "want an even number");

    const int heads_in_size = settings->gguf ? shape->n_value_heads : 1;
    const int size = read_size(settings, tk_settings_key(settings, "ssm.inner_size", "linear_value_head_dim"), 128,
                               heads_in_size, heads_in_size * TK_MAX_HEAD_DIM);
    if (size % heads_in_size != 0)
        tk_settings_refuse(settings, "ssm.inner_size", TK_INVALID, "want a multiple of the %d value heads",
                           heads_in_size);
    shape->value_dim = size / heads_in_size;
    shape->taps =
        read_size(settings, tk_settings_key(settings, "ssm.conv_kernel", "linear_conv_kernel_dim"), 4, 1, TK_MAX_TAPS);
    /* llama.cpp's converter reorders the value heads, and Ollama's says whether it did. */
    shape->tiled = settings->gguf && tk_settings_flag(settings, "ssm.v_head_reordered", true);
}

void tk_delta_net_read(tk_builder *b)
{
    tk_recurrent_shape *shape = &b->model->recurrent;
    read_kinds(b);
    read_sizes(&b->settings, shape);
    int *widths = b->widths;
    widths[TK_SLOT_RECALLED] = widths[TK_SLOT_RECALL_GATE] = shape->n_value_heads * shape->value_dim;
    widths[TK_SLOT_DELTA_INPUT] = 2 * shape->n_key_heads * shape->key_dim + widths[TK_SLOT_RECALLED];
    widths[TK_SLOT_DECAY] = widths[TK_SLOT_STRENGTH] = shape->n_value_heads;
}

static void fill_vector(tk_builder *b, const float *taps, const float *rates, const float *biases, float *vector)
{
    const tk_recurrent_shape *shape = &b->model->recurrent;
    const int n_channels = b->widths[TK_SLOT_DELTA_INPUT];
    for (int tap = 0; tap < shape->taps; tap++)
        for (int channel = 0; channel < n_channels; channel++) *vector++ = taps[channel * shape->taps + tap];
    for (int head = 0; head < shape->n_value_heads; head++) {
        /* A folder holds log(-rate). */
        *vector++ = b->settings.gguf ? rates[head] : -expf(rates[head]);
        *vector++ = biases[head];
    }
}

static void append_delta(tk_builder *b)
{
    const tk_recurrent_shape *shape = &b->model->recurrent;
    tk_binder *binder = &b->binder;
    const tk_tensor_rows heads = tk_all_rows(shape->n_value_heads);
    float *taps = tk_bind_filters(binder, tk_build_module(b, (tk_weight_name){"ssm_conv1d", "linear_attn.conv1d"}).text,
                                  shape->taps, b->widths[TK_SLOT_DELTA_INPUT]);
    float *rates =
        tk_bind_vector(binder, tk_build_module(b, (tk_weight_name){"ssm_a", "linear_attn.A_log"}).text, NULL, heads);
    float *biases = tk_bind_vector(
        binder, tk_build_module(b, (tk_weight_name){"ssm_dt.bias", "linear_attn.dt_bias"}).text, NULL, heads);

    tk_op op = tk_build_op(b, TK_OP_DELTA, "delta", TK_SLOT_RECALLED, TK_SLOT_DELTA_INPUT);
    op.vector_floats = shape->taps * op.in_width + 2 * shape->n_value_heads;
    if (taps && rates && biases) {
        float *vector = tk_calloc((size_t)op.vector_floats, sizeof *vector);
        if (vector)
            fill_vector(b, taps, rates, biases, vector);
        else
            TK_FAIL_FIRST_MEMORY(b->settings.first);
        op.vector = vector;
    }
    tk_build_append(b, op);
    tk_free(taps);
    tk_free(rates);
    tk_free(biases);
}

/* Newer GGUFs join each pair in one tensor. */
static void project_pair(tk_builder *b, tk_projection first, tk_projection second, const char *joined_gguf)
{
    const tk_weight_name joined = {joined_gguf, NULL};
    const bool is_joined = b->settings.gguf && tk_bind_peek(&b->binder, tk_build_module(b, joined).text, "weight");
    tk_build_projections(b, TK_SLOT_NORMED, (tk_projection[]){first, second}, 2, is_joined ? &joined : NULL);
}

void tk_build_delta_net(tk_builder *b)
{
    project_pair(b, (tk_projection){TK_SLOT_DELTA_INPUT, TK_WEIGHT_DELTA_INPUT},
                 (tk_projection){TK_SLOT_RECALL_GATE, TK_WEIGHT_RECALL_GATE}, "attn_qkv_gate");
    project_pair(b, (tk_projection){TK_SLOT_STRENGTH, TK_WEIGHT_STRENGTH},
                 (tk_projection){TK_SLOT_DECAY, TK_WEIGHT_DECAY}, "ssm_beta_alpha");
    b->stage = TK_STAGE_ATTENTION;
    append_delta(b);
    b->stage = TK_STAGE_G2;
    tk_build_select(b, "select_residual", TK_SLOT_RESIDUAL);
    tk_build_select(b, "select_recalled", TK_SLOT_RECALLED);
    tk_build_select(b, "select_gate", TK_SLOT_RECALL_GATE);

    /* The one norm whose vector is stored as it is. */
    tk_op norm = tk_build_op(b, TK_OP_NORM, "ssm_norm", TK_SLOT_RECALLED, TK_SLOT_RECALLED);
    norm.vector_floats = norm.norm_width = b->model->recurrent.value_dim;
    norm.vector = tk_bind_vector(&b->binder, tk_build_module(b, (tk_weight_name){norm.name, "linear_attn.norm"}).text,
                                 "weight", tk_all_rows(norm.norm_width));
    tk_build_append(b, norm);
    tk_build_binary(b, TK_OP_SWIGLU, "ssm_glu", TK_SLOT_RECALL_GATE, TK_SLOT_RECALLED);
    tk_build_matmul(b, TK_SLOT_BRANCH, TK_SLOT_RECALL_GATE, TK_WEIGHT_DELTA_OUTPUT);
}
