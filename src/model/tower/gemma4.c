/* Gemma 4's tower: layers like its text model's, on an image that is scaled to a budget of tokens. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/file_name.h"
#include "model/tower/blocks.h"
#include "model/weights/pack.h"

/* `fallback` if the module has no such tensor. A folder keeps it one level above the weight. */
static float read_scalar(tk_tower_builder *t, tk_tower_module module, const char *ending, float fallback)
{
    if (tk_name_ends_with(module.text, ".linear")) *strrchr(module.text, '.') = '\0';
    const tk_tensor *tensor = tk_bind_peek(&t->b.binder, module.text, ending);
    tk_first_error *first = t->b.settings.first;
    if (!tensor || first->status != TK_OK) return fallback;
    float value = NAN, scratch;
    if (tk_type_is_float(tensor->type) && tensor->size_bytes == tk_type_row_bytes(tensor->type, 1))
        first->status = tk_matrix_row(&(tk_matrix){.type = tensor->type, 1, 1, tensor}, &(tk_packed){0}, 0, &scratch,
                                      &value, first->err);
    if (isnan(value)) TK_FAIL_FIRST(first, TK_INVALID, "tensor %s: want one number", tensor->name);
    return value;
}

/* Returns the slot that has the result, which is `in` if there are no bounds. */
static tk_slot clamp(tk_tower_builder *t, tk_slot out, tk_slot in, float low, float high)
{
    tk_builder *b = &t->b;
    if (low == -INFINITY && high == INFINITY) return in;
    float *bounds = tk_calloc(2, sizeof *bounds);
    if (bounds) memcpy(bounds, (float[]){low, high}, 2 * sizeof *bounds);
    if (!bounds) TK_FAIL_FIRST_MEMORY(b->settings.first);
    b->widths[out] = b->widths[in];
    tk_op op = tk_build_op(b, TK_OP_CLAMP, "clamp", out, in);
    op.vector = bounds;
    op.vector_floats = 2;
    tk_build_append(b, op);
    return out;
}

static void project(tk_tower_builder *t, tk_slot out, tk_slot in, const char *label, const char *folder_name)
{
    const tk_tower_module module = tk_tower_inner(t, label, folder_name);
    in = clamp(t, TK_SLOT_CLAMPED, in, read_scalar(t, module, "input_min", -INFINITY),
               read_scalar(t, module, "input_max", INFINITY));
    tk_tower_project(t, out, in, module);
    clamp(t, out, out, read_scalar(t, module, "output_min", -INFINITY), read_scalar(t, module, "output_max", INFINITY));
}

static void normalize(tk_tower_builder *t, tk_slot out, tk_slot in, int width, const char *label,
                      const char *folder_name)
{
    char name[sizeof(tk_tower_module) + sizeof ".weight"];
    snprintf(name, sizeof name, "%s.weight", tk_tower_inner(t, label, folder_name).text);
    tk_build_scaled_norm(&t->b, tk_build_op(&t->b, TK_OP_NORM, label, out, in), name, width, 1);
}

static void normalize_without_gains(tk_tower_builder *t, const char *label, tk_slot slot, int width)
{
    float *ones = tk_calloc((size_t)width, sizeof *ones);
    if (!ones) TK_FAIL_FIRST_MEMORY(t->b.settings.first);
    for (int i = 0; ones && i < width; i++) ones[i] = 1;
    tk_op op = tk_build_op(&t->b, TK_OP_NORM, label, slot, slot);
    op.vector = ones;
    op.vector_floats = op.norm_width = width;
    tk_build_append(&t->b, op);
}

/* The model rotates each half of a head by itself. With the two inner quarters of queries and keys exchanged, that is
 * the usual rotation of a whole head, and their products are the same. */
static void project_for_rope(tk_tower_builder *t, tk_slot slot, const char *const names[4])
{
    tk_model *model = t->b.model;
    const int head_dim = model->layers->head_dim, quarter = head_dim / 4;
    project(t, slot, TK_SLOT_NORMED, names[0], names[1]);
    normalize(t, slot, slot, head_dim, names[2], names[3]);
    if (tk_tower_failed(t)) return;
    model->matrices[model->n_matrices - 1].crossed_rows = head_dim;
    float *gains = (float *)model->ops[model->n_ops - 1].vector;
    for (int i = quarter; gains && i < 2 * quarter; i++) {
        const float second = gains[i];
        gains[i] = gains[i + quarter];
        gains[i + quarter] = second;
    }
}

static void layer(tk_tower_builder *t)
{
    static const char *const query[] = {"attn_q", "self_attn.q_proj.linear", "attn_q_norm", "self_attn.q_norm"};
    static const char *const key[] = {"attn_k", "self_attn.k_proj.linear", "attn_k_norm", "self_attn.k_norm"};
    tk_builder *b = &t->b;
    const int width = b->parameters.width;
    normalize(t, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, width, "ln1", "input_layernorm");
    project_for_rope(t, TK_SLOT_QUERY, query);
    project_for_rope(t, TK_SLOT_KEY, key);
    project(t, TK_SLOT_VALUE, TK_SLOT_NORMED, "attn_v", "self_attn.v_proj.linear");
    normalize_without_gains(t, "attn_v_norm", TK_SLOT_VALUE, tk_build_layer(b)->head_dim);
    tk_tower_attend(t, 1);
    project(t, TK_SLOT_BRANCH, TK_SLOT_ATTENDED, "attn_out", "self_attn.o_proj.linear");
    normalize(t, TK_SLOT_BRANCH, TK_SLOT_BRANCH, width, "attn_post_norm", "post_attention_layernorm");
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);

    normalize(t, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, width, "ln2", "pre_feedforward_layernorm");
    project(t, TK_SLOT_GATE, TK_SLOT_NORMED, "ffn_gate", "mlp.gate_proj.linear");
    project(t, TK_SLOT_UP, TK_SLOT_NORMED, "ffn_up", "mlp.up_proj.linear");
    tk_build_binary(b, TK_OP_GEGLU, "ffn_glu", TK_SLOT_GATE, TK_SLOT_UP);
    project(t, TK_SLOT_BRANCH, TK_SLOT_GATE, "ffn_down", "mlp.down_proj.linear");
    normalize(t, TK_SLOT_BRANCH, TK_SLOT_BRANCH, width, "ffn_post_norm", "post_feedforward_layernorm");
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
    const float scale = read_scalar(t, tk_tower_inner(t, "out_scale", ""), "weight", 1);
    if (scale != 1) tk_build_scale(b, "out_scale", TK_SLOT_RESIDUAL, scale);
}

/* Gains and then biases, for (mean * the root of the width - std_bias) * std_scale. */
static float *read_standardization(tk_tower_builder *t)
{
    const int width = t->b.parameters.width;
    const tk_tensor *bias = tk_tower_weight(t, tk_tower_anywhere(t, "std_bias", ""));
    float *biases = bias ? tk_bind_vector(&t->b.binder, bias->name, NULL, tk_all_rows(width)) : NULL;
    float *scales =
        bias ? tk_bind_vector(&t->b.binder, tk_tower_anywhere(t, "std_scale", "").text, NULL, tk_all_rows(width))
             : NULL;
    float *both = tk_calloc(2 * (size_t)width, sizeof *both);
    if (!both) TK_FAIL_FIRST_MEMORY(t->b.settings.first);
    for (int i = 0; both && i < width; i++) {
        both[i] = sqrtf((float)width) * (scales ? scales[i] : 1);
        both[width + i] = scales && biases ? -biases[i] * scales[i] : 0;
    }
    tk_free(biases);
    tk_free(scales);
    return both;
}

/* A GGUF does not say. Only the small models are causal, and they are the ones that clamp. */
static bool tokens_see_each_other(const tk_tower_builder *t)
{
    if (t->b.settings.gguf) return !tk_bind_peek(&t->b.binder, "v.blk.0.attn_q", "input_max");
    const tk_settings text = tk_settings_within(&t->b.outer, "text_config");
    return strcmp(tk_settings_word(&text, "use_bidirectional_attention", "").text, "vision") == 0;
}

void tk_gemma4_tower_build(tk_tower_builder *t)
{
    tk_builder *b = &t->b;
    const tk_settings *settings = &b->settings;
    if (!tk_tower_begin(t, (tk_tower_defaults){"patch_embedder.input_proj.weight", "encoder.layers", .n_layers = 16,
                                               .width = 768, .n_heads = 12, .ffn_width = 3072, .patch = 16}))
        return;
    tk_tower *tower = t->tower;
    tower->rules.fit = TK_FIT_BUDGET;
    tower->rules.filter = TK_FILTER_BICUBIC;
    tower->rules.block = tk_settings_int(
        settings, tk_settings_key(settings, "projector.scale_factor", "pooling_kernel_size"), 3, 1, TK_MAX_BLOCK_SIDE);
    tower->rules.max_tokens = tk_settings_int(&t->processor, "max_soft_tokens", 280, 1, 1 << 16);
    tower->spelling = (tk_image_spelling){"<|image>", "<image|>", .trims_text = true};
    tower->mask = tokens_see_each_other(t) ? TK_TILE_OPEN_IN_WINDOWS : TK_TILE_CAUSAL;
    tower->position_kind = TK_POSITIONS_BY_AXIS;
    tk_tower_add_rope(t, 100, true);

    const tk_tower_module positions = tk_tower_outer(t, "position_embd", "patch_embedder.position_embedding_table");
    const tk_tensor *table = tk_tower_weight(t, positions);
    tk_tower_embed(t, tk_tower_outer(t, "patch_embd", "patch_embedder.input_proj"), positions,
                   table ? (int)TK_MAX(TK_MIN(table->dims[1], 1 << 16), 1) : 10240, 2);
    for (int i = 0; i < b->model->n_layers && !tk_tower_failed(t); i++) {
        tk_build_begin_layer(b, i);
        layer(t);
    }
    tk_tower_average(t, TK_SLOT_RESIDUAL, read_standardization(t));
    normalize_without_gains(t, "mm.input_norm", TK_SLOT_JOINED, b->parameters.width);
    tk_tower_project(t, TK_SLOT_IMAGE_ROWS, TK_SLOT_JOINED,
                     tk_tower_anywhere(t, "mm.input_projection", "embed_vision.embedding_projection"));
}
