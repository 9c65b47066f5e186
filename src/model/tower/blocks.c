#include "model/tower/blocks.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/file_name.h"

bool tk_tower_failed(const tk_tower_builder *t)
{
    return t->b.settings.first->status != TK_OK;
}

/* ---- Names */

const tk_tensor *tk_tower_weight(const tk_tower_builder *t, tk_tower_module module)
{
    const tk_tensor *tensor = tk_bind_peek(&t->b.binder, module.text, "weight");
    return tensor ? tensor : tk_bind_peek(&t->b.binder, module.text, NULL);
}

/* Fills `start` with what comes before that ending in some tensor's name. */
static bool find_start(const tk_tower_builder *t, const char *ending, char *start, size_t start_bytes)
{
    const tk_model_file *file = t->b.binder.model_file;
    for (size_t i = 0; i < tk_model_file_tensor_count(file); i++) {
        const char *name = tk_model_file_tensor(file, i)->name;
        if (!tk_name_ends_with(name, ending)) continue;
        snprintf(start, start_bytes, "%.*s", (int)(strlen(name) - strlen(ending)), name);
        return true;
    }
    return false;
}

/* If the file has none of the names, the result is the first, for the message. A NULL prefix stands for any. */
static tk_tower_module choose(const tk_tower_builder *t, const char *prefix, const char *label, const char *others)
{
    tk_tower_module module = {.label = label};
    char names[160];
    snprintf(names, sizeof names, "%s|%s", label, others);
    for (char *rest, *name = strtok_r(names, "|", &rest); name; name = strtok_r(NULL, "|", &rest)) {
        char start[64] = "", weight[96];
        snprintf(weight, sizeof weight, "%s.weight", name);
        if (!prefix && !find_start(t, weight, start, sizeof start)) find_start(t, name, start, sizeof start);
        snprintf(module.text, sizeof module.text, "%s%s", prefix ? prefix : start, name);
        if (tk_tower_weight(t, module)) return module;
    }
    snprintf(module.text, sizeof module.text, "%s%s", prefix ? prefix : "", label);
    return module;
}

tk_tower_module tk_tower_inner(const tk_tower_builder *t, const char *label, const char *other_names)
{
    char prefix[sizeof t->root + 32];
    snprintf(prefix, sizeof prefix, "%s%s.%d.", t->root, t->layers, t->b.layer);
    return choose(t, prefix, label, other_names);
}

tk_tower_module tk_tower_outer(const tk_tower_builder *t, const char *label, const char *other_names)
{
    return choose(t, t->root, label, other_names);
}

tk_tower_module tk_tower_anywhere(const tk_tower_builder *t, const char *label, const char *other_names)
{
    return choose(t, NULL, label, other_names);
}

/* ---- Sizes */

static int read_size(const tk_settings *settings, const char *gguf_key, const char *json_key, int fallback, int max)
{
    return tk_settings_int(settings, tk_settings_key(settings, gguf_key, json_key), fallback, 1, max);
}

/* Older mmproj files have the two names the wrong way round, and may state the wrong width. */
static tk_tower_module feed_forward_part(const tk_tower_builder *t, bool is_up)
{
    const tk_tower_module up = tk_tower_inner(t, "ffn_up", "mlp.fc1|mlp.linear_fc1|mlp.up_proj.linear");
    const tk_tower_module down = tk_tower_inner(t, "ffn_down", "mlp.fc2|mlp.linear_fc2");
    const tk_tensor *weight = tk_tower_weight(t, up);
    const bool are_swapped = weight && weight->dims[0] != t->b.parameters.width;
    tk_tower_module part = is_up != are_swapped ? up : down;
    part.label = (is_up ? up : down).label;
    return part;
}

static tk_layer read_layer(const tk_tower_builder *t, const tk_tower_defaults *defaults)
{
    const tk_settings *settings = &t->b.settings;
    const char *heads_key = tk_settings_either(settings, "num_attention_heads", "num_heads");
    tk_layer layer = {.n_heads =
                          read_size(settings, "attention.head_count", heads_key, defaults->n_heads, TK_MAX_HEADS)};
    layer.n_kv_heads = layer.n_heads;
    layer.head_dim = tk_hyperparameters_head_dim(settings, "head_dim", t->b.parameters.width / layer.n_heads);
    const tk_tensor *up = tk_tower_weight(t, feed_forward_part(t, true));
    layer.ffn_width =
        up ? (int)TK_MAX(TK_MIN(up->dims[1], TK_MAX_WIDTH), 1)
           : read_size(settings, "feed_forward_length", "intermediate_size", defaults->ffn_width, TK_MAX_WIDTH);
    return layer;
}

static void check_activation(const tk_settings *settings)
{
    const char *key = tk_settings_either(settings, "hidden_act", "hidden_activation"), *wanted = "gelu_pytorch_tanh";
    if (strcmp(tk_settings_word(settings, key, wanted).text, wanted) != 0)
        tk_settings_refuse(settings, key, TK_UNSUPPORTED, "the only activation supported here is %s", wanted);
}

bool tk_tower_begin(tk_tower_builder *t, tk_tower_defaults defaults)
{
    tk_builder *b = &t->b;
    const tk_settings *settings = &b->settings;
    tk_model *model = b->model;
    t->layers = settings->gguf ? "blk" : defaults.layers;
    if (settings->gguf || !find_start(t, defaults.patch_weight, t->root, sizeof t->root)) strcpy(t->root, "v.");
    check_activation(settings);

    const char *depth_key = tk_settings_either(settings, "num_hidden_layers", "depth");
    const int n_layers = read_size(settings, "block_count", depth_key, defaults.n_layers, TK_MAX_LAYERS);
    const int width =
        read_size(settings, "embedding_length", "hidden_size", defaults.width, TK_MAX_WIDTH / TK_MAX_BLOCK_SIDE);
    b->parameters.width = b->widths[TK_SLOT_RESIDUAL] = b->widths[TK_SLOT_NORMED] = b->widths[TK_SLOT_BRANCH] = width;
    b->widths[TK_SLOT_IMAGE_ROWS] = t->text_width;
    const char *epsilon_key = tk_settings_either(settings, "layer_norm_eps", "rms_norm_eps");
    model->norm_epsilon = (float)tk_settings_positive(
        settings, tk_settings_key(settings, "attention.layer_norm_epsilon", epsilon_key), 1e-6);
    t->tower->rules.patch = tk_settings_int(settings, "patch_size", defaults.patch, 1, TK_MAX_PATCH_SIDE);

    tk_layer layer = read_layer(t, &defaults);
    model->layers = tk_calloc((size_t)n_layers, sizeof *model->layers);
    if (!model->layers) TK_FAIL_FIRST_MEMORY(settings->first);
    if (tk_tower_failed(t)) return false;
    /* Nothing comes back for a tile's keys and values, so each layer writes its own over those of the one before. */
    for (model->n_layers = 0; model->n_layers < n_layers; layer.state = TK_STATE_SHARED)
        model->layers[model->n_layers++] = layer;
    return true;
}

void tk_tower_read_normalization(tk_tower_builder *t)
{
    const tk_settings *settings = &t->processor;
    if (tk_settings_has(settings, "image_mean")) tk_settings_positives(settings, "image_mean", 3, t->tower->mean);
    if (tk_settings_has(settings, "image_std")) tk_settings_positives(settings, "image_std", 3, t->tower->deviation);
}

/* ---- Operations */

static void append_matmul(tk_builder *b, tk_op op, tk_matrix matrix, const char *bias_of, tk_tensor_rows rows)
{
    op.matrix = tk_build_add_matrix(b, matrix);
    if (bias_of && tk_bind_peek(&b->binder, bias_of, "bias"))
        op.vector = tk_bind_vector(&b->binder, bias_of, "bias", rows);
    op.vector_floats = rows.count;
    tk_build_append(b, op);
}

static void project_rows(tk_builder *b, tk_slot out, tk_slot in, tk_tower_module module, tk_tensor_rows rows)
{
    append_matmul(b, tk_build_op(b, TK_OP_MATMUL, module.label, out, in),
                  tk_bind_matrix(&b->binder, module.text, b->widths[in], rows, false), module.text, rows);
}

void tk_tower_project(tk_tower_builder *t, tk_slot out, tk_slot in, tk_tower_module module)
{
    project_rows(&t->b, out, in, module, tk_all_rows(t->b.widths[out]));
}

/* A convolution whose stride is its size is a matmul, with each output's weights as one row. */
static tk_matrix bind_convolution(tk_tower_builder *t, const tk_tensor *tensor)
{
    const tk_matrix matrix = {.type = tensor->type, t->tower->pixel_floats, t->b.parameters.width, tensor};
    if (!tk_type_is_float(tensor->type) ||
        tensor->size_bytes != tk_type_row_bytes(tensor->type, (size_t)matrix.k) * (uint64_t)matrix.n)
        TK_FAIL_FIRST(t->b.settings.first, TK_INVALID, "tensor %s: want floats for %d outputs of %d pixels' values",
                      tensor->name, matrix.n, matrix.k);
    return matrix;
}

static void project_patches(tk_tower_builder *t, tk_slot out, tk_tower_module module, const tk_tensor *weight)
{
    tk_builder *b = &t->b;
    if (!weight || weight->n_dims <= 2) {
        tk_tower_project(t, out, TK_SLOT_PIXELS, module);
        return;
    }
    append_matmul(b, tk_build_op(b, TK_OP_MATMUL, module.label, out, TK_SLOT_PIXELS), bind_convolution(t, weight),
                  out == TK_SLOT_RESIDUAL ? module.text : NULL, tk_all_rows(b->widths[out]));
}

void tk_tower_embed(tk_tower_builder *t, tk_tower_module patches, tk_tower_module positions, int n_rows, int n_tables)
{
    tk_builder *b = &t->b;
    tk_tower *tower = t->tower;
    const tk_tensor *second_frame = tk_bind_peek(&b->binder, patches.text, "weight.1"); /* in an mmproj */
    const tk_tensor *weight = tk_tower_weight(t, patches), *table = tk_tower_weight(t, positions);
    if (second_frame) tower->n_frames = 1;
    tower->is_channel_last = weight && weight->n_dims <= 2;
    b->widths[TK_SLOT_PIXELS] = tower->pixel_floats = 3 * tower->n_frames * tower->rules.patch * tower->rules.patch;
    tower->positions = tk_bind_stack(&b->binder, table ? table->name : positions.text, b->parameters.width,
                                     tk_all_rows(n_rows), n_tables);
    tower->positions.n *= n_tables;

    tk_op op = tk_build_op(b, TK_OP_EMBED, "pixels", TK_SLOT_PIXELS, TK_SLOT_PIXELS);
    op.matrix = 0; /* which gives only the width: every row is given */
    tk_build_append(b, op);
    project_patches(t, TK_SLOT_RESIDUAL, patches, weight);
    if (second_frame) {
        project_patches(t, TK_SLOT_BRANCH, patches, second_frame);
        tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
    }
    op = tk_build_op(b, TK_OP_ADD_GIVEN, positions.label, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL);
    op.given_offset = tower->pixel_floats;
    tk_build_append(b, op);
}

void tk_tower_add_rope(tk_tower_builder *t, double theta, bool is_column_first)
{
    tk_model *model = t->b.model;
    const int dims = model->layers->head_dim, each = dims / 4;
    if (dims % 4) TK_FAIL_FIRST(t->b.settings.first, TK_INVALID, "heads have %d values: want a multiple of 4", dims);
    tk_rope *rope = &model->ropes[model->n_ropes++];
    *rope = (tk_rope){.dims = dims, .magnitude = 1, .frequencies = tk_calloc((size_t)dims / 2, sizeof(float))};
    if (!rope->frequencies) TK_FAIL_FIRST_MEMORY(t->b.settings.first);
    for (int j = 0; !tk_tower_failed(t) && j < dims / 2; j++) {
        rope->frequencies[j] = (float)pow(theta, -(double)(j % each) / each);
        rope->axes[j] = (j < each) == is_column_first ? TK_AXIS_COLUMN : TK_AXIS_ROW;
    }
}

void tk_tower_layer_norm(tk_tower_builder *t, tk_slot out, tk_slot in, tk_tower_module module)
{
    tk_builder *b = &t->b;
    const size_t width = (size_t)b->widths[in];
    float *gains = tk_bind_vector(&b->binder, module.text, "weight", tk_all_rows((int)width));
    float *biases = tk_bind_vector(&b->binder, module.text, "bias", tk_all_rows((int)width));
    float *both = gains && biases ? tk_realloc(gains, 2 * width, sizeof *both) : NULL;
    if (both) memcpy(both + width, biases, width * sizeof *both);
    if (gains && biases && !both) TK_FAIL_FIRST_MEMORY(b->settings.first);
    tk_free(biases);
    tk_op op = tk_build_op(b, TK_OP_LAYER_NORM, module.label, out, in);
    op.vector = both ? both : gains;
    op.vector_floats = 2 * (int)width;
    tk_build_append(b, op);
}

void tk_tower_attend(tk_tower_builder *t, double scale)
{
    tk_builder *b = &t->b;
    if (b->model->n_ropes) {
        tk_build_append(b, tk_build_op(b, TK_OP_ROPE, "rope_q", TK_SLOT_QUERY, TK_SLOT_QUERY));
        tk_build_append(b, tk_build_op(b, TK_OP_ROPE, "rope_k", TK_SLOT_KEY, TK_SLOT_KEY));
    }
    tk_build_binary(b, TK_OP_KV_WRITE, "kv_write", TK_SLOT_KEY, TK_SLOT_VALUE);
    b->stage = TK_STAGE_ATTENTION;
    tk_op op = tk_build_op(b, TK_OP_ATTENTION, "attention", TK_SLOT_ATTENDED, TK_SLOT_QUERY);
    op.scale = (float)scale;
    tk_build_append(b, op);
    b->stage = TK_STAGE_G2;
}

static void project_qkv(tk_tower_builder *t)
{
    static const struct {
        tk_slot slot;
        const char *label, *other_names;
    } parts[] = {{TK_SLOT_QUERY, "attn_q", "self_attn.q_proj"},
                 {TK_SLOT_KEY, "attn_k", "self_attn.k_proj"},
                 {TK_SLOT_VALUE, "attn_v", "self_attn.v_proj"}};
    tk_tower_module joined = tk_tower_inner(t, "attn_qkv", "attn.qkv");
    const int width = t->b.widths[TK_SLOT_QUERY];
    for (int i = 0; i < 3; i++) {
        joined.label = parts[i].label;
        if (tk_tower_weight(t, joined))
            project_rows(&t->b, parts[i].slot, TK_SLOT_NORMED, joined, (tk_tensor_rows){i * width, width, 3 * width});
        else
            tk_tower_project(t, parts[i].slot, TK_SLOT_NORMED, tk_tower_inner(t, parts[i].label, parts[i].other_names));
    }
}

void tk_tower_plain_layer(tk_tower_builder *t, int index)
{
    tk_builder *b = &t->b;
    tk_build_begin_layer(b, index);
    tk_tower_layer_norm(t, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, tk_tower_inner(t, "ln1", "layer_norm1|norm1"));
    project_qkv(t);
    tk_tower_attend(t, 1 / sqrt(tk_build_layer(b)->head_dim));
    tk_tower_project(t, TK_SLOT_BRANCH, TK_SLOT_ATTENDED,
                     tk_tower_inner(t, "attn_out", "attn_output|self_attn.out_proj|attn.proj"));
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);

    tk_tower_layer_norm(t, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, tk_tower_inner(t, "ln2", "layer_norm2|norm2"));
    tk_tower_project(t, TK_SLOT_GATE, TK_SLOT_NORMED, feed_forward_part(t, true));
    tk_build_append(b, tk_build_op(b, TK_OP_GELU_TANH, "ffn_gelu", TK_SLOT_GATE, TK_SLOT_GATE));
    tk_tower_project(t, TK_SLOT_BRANCH, TK_SLOT_GATE, feed_forward_part(t, false));
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
}

void tk_tower_join(tk_tower_builder *t, tk_slot in)
{
    tk_builder *b = &t->b;
    b->outputs_only = true;
    b->widths[TK_SLOT_JOINED] = b->widths[in] * tk_tower_patches_in_token(t->tower);
    tk_build_append(b, tk_build_op(b, TK_OP_JOIN, "join_patches", TK_SLOT_JOINED, in));
}

void tk_tower_average(tk_tower_builder *t, tk_slot in, float *vector)
{
    tk_builder *b = &t->b;
    b->outputs_only = true;
    b->widths[TK_SLOT_JOINED] = b->widths[in];
    tk_op op = tk_build_op(b, TK_OP_AVERAGE, "average_patches", TK_SLOT_JOINED, in);
    op.vector = vector;
    op.vector_floats = 2 * b->widths[in];
    tk_build_append(b, op);
}
