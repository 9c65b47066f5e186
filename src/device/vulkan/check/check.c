#include "device/vulkan/check/check.h"

#include <math.h>

#include "device/vulkan/check/trial.h"

/* Rows, columns and a float type's inputs all end within a tile, and an odd number of groups does where it can. */
static void add_matmuls(tk_vk_trial *t, tk_vk_matmuls matmuls)
{
    static const int piece_rows[] = {1, 1, 2, 3, 7, 13, 19, 37, 67}; /* one piece for each shader */
    const int block_inputs = tk_type_describe(matmuls.type).block_inputs, n = 179;
    const int k =
        (matmuls.longest_k < TK_VK_LONG_ROW ? 5 * TK_SLAB : TK_VK_LONG_ROW) + (block_inputs == 1 ? 20 : block_inputs);
    t->model.slot_widths[TK_SLOT_NORMED] = k;
    t->model.slot_widths[TK_SLOT_GATE] = n;
    tk_op *op = tk_vk_trial_add(t, TK_OP_MATMUL, TK_SLOT_GATE, TK_SLOT_NORMED, TK_SLOT_NORMED);
    op->matrix = tk_vk_trial_add_matrices(t, (tk_matrix){.type = matmuls.type, .k = k, .n = n}, 1);
    op->vector_floats = t->has_subnormal_scales ? 0 : n;
    for (size_t i = 0; i < TK_COUNT(piece_rows) && (!i || piece_rows[i - 1] < matmuls.most_rows); i++) {
        const tk_range m = {t->spans->length, t->spans->length + piece_rows[i]};
        const int skipped_slabs = i ? k / TK_SLAB - (piece_rows[i] <= 8 ? 5 : 1) : 0;
        t->work[t->n_work++] = (tk_work){.m = m, .n = {TK_COLUMN_STEP, n}, .k = {skipped_slabs * TK_SLAB, k}};
        t->spans->length = m.end;
    }
}

tk_status tk_vk_check_matmul(const tk_vk_runner_options *options, tk_vk_matmuls matmuls, double *error, tk_error *err)
{
    tk_vk_trial t;
    tk_vk_trial_begin(&t, options);
    add_matmuls(&t, matmuls);
    return tk_vk_trial_run(&t, tk_type_describe(matmuls.type).name, error, err);
}

/* The outputs are tiny, so the work covers all columns: those left as they were would dwarf them. */
tk_status tk_vk_check_subnormals(const tk_vk_runner_options *options, tk_type type, tk_error *err)
{
    tk_vk_trial t;
    tk_vk_trial_begin(&t, options);
    t.has_subnormal_scales = true;
    t.tolerance = 0.5; /* cooperative matrices may flush the smallest weights; flushed scales would lose them all */
    add_matmuls(&t, (tk_vk_matmuls){type, .most_rows = 13});
    for (int i = 0; i < t.n_work; i++) t.work[i].n.begin = 0;
    return tk_vk_trial_run(&t, "subnormal scales", &(double){0}, err);
}

/* The second matmul has inputs of its own, since the first one's results would be quantised differently. */
static tk_status try_experts(const tk_vk_runner_options *options, tk_type type, tk_experts experts, int n_tokens,
                             double *error, tk_error *err)
{
    const tk_matrix matrix = {.type = type, .k = TK_SLAB, .n = 36};
    tk_vk_trial t;
    tk_vk_trial_begin(&t, options);
    t.model.experts = experts;
    t.spans->length = n_tokens;
    int *widths = t.model.slot_widths;
    widths[TK_SLOT_SCORES] = experts.count;
    widths[TK_SLOT_CHOICES] = 2 * experts.n_chosen;
    widths[TK_SLOT_NORMED] = matrix.k;
    widths[TK_SLOT_EXPERT_GATE] = experts.n_chosen * matrix.k;
    widths[TK_SLOT_EXPERT_UP] = widths[TK_SLOT_EXPERT_OUTPUT] = experts.n_chosen * matrix.n;
    widths[TK_SLOT_BRANCH] = matrix.n;

    tk_vk_trial_add(&t, TK_OP_ROUTE, TK_SLOT_CHOICES, TK_SLOT_SCORES, TK_SLOT_SCORES)->vector_floats = experts.count;
    tk_op *op = tk_vk_trial_add(&t, TK_OP_EXPERT_MATMUL, TK_SLOT_EXPERT_UP, TK_SLOT_NORMED, TK_SLOT_NORMED);
    op->matrix = tk_vk_trial_add_matrices(&t, matrix, experts.count);
    op->vector_floats = experts.count * matrix.n;
    op = tk_vk_trial_add(&t, TK_OP_EXPERT_MATMUL, TK_SLOT_EXPERT_OUTPUT, TK_SLOT_EXPERT_GATE, TK_SLOT_EXPERT_GATE);
    op->matrix = tk_vk_trial_add_matrices(&t, matrix, experts.count);
    tk_vk_trial_add(&t, TK_OP_MIX, TK_SLOT_BRANCH, TK_SLOT_EXPERT_OUTPUT, TK_SLOT_CHOICES);
    return tk_vk_trial_run(&t, "experts", error, err);
}

tk_status tk_vk_check_experts(const tk_vk_runner_options *options, tk_type type, tk_experts experts, double *error,
                              tk_error *err)
{
    static const int tokens[] = {41, 5, 1};
    experts.count = 11;
    experts.n_chosen = 3;
    *error = 0;
    for (size_t i = 0; i < TK_COUNT(tokens); i++) {
        double each;
        TK_TRY(try_experts(options, type, experts, tokens[i], &each, err));
        *error = fmax(*error, each);
    }
    return TK_OK;
}

static void add_row_operations(tk_vk_trial *t)
{
    const int width = 580;
    int *widths = t->model.slot_widths;
    widths[TK_SLOT_RESIDUAL] = widths[TK_SLOT_NORMED] = widths[TK_SLOT_GATE] = widths[TK_SLOT_UP] = width;
    widths[TK_SLOT_SECOND_BRANCH] = widths[TK_SLOT_LAYER_GATE] = width;
    widths[TK_SLOT_SHARED_GATE] = 1;
    tk_op *op = tk_vk_trial_add(t, TK_OP_NORM, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL);
    op->norm_width = op->vector_floats = width;
    tk_vk_trial_add(t, TK_OP_SWIGLU, TK_SLOT_GATE, TK_SLOT_GATE, TK_SLOT_NORMED);
    tk_vk_trial_add(t, TK_OP_GEGLU, TK_SLOT_UP, TK_SLOT_UP, TK_SLOT_NORMED);
    tk_vk_trial_add(t, TK_OP_ADD, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL, TK_SLOT_NORMED);
    tk_vk_trial_add(t, TK_OP_LAYER_NORM, TK_SLOT_SECOND_BRANCH, TK_SLOT_UP, TK_SLOT_UP)->vector_floats = 2 * width;
    tk_vk_trial_add(t, TK_OP_GELU, TK_SLOT_SECOND_BRANCH, TK_SLOT_SECOND_BRANCH, TK_SLOT_SECOND_BRANCH);
    tk_vk_trial_add(t, TK_OP_SCALE, TK_SLOT_LAYER_GATE, TK_SLOT_LAYER_GATE, TK_SLOT_LAYER_GATE)->scale = 5;
    tk_vk_trial_add(t, TK_OP_CLAMPED_SWIGLU, TK_SLOT_LAYER_GATE, TK_SLOT_LAYER_GATE, TK_SLOT_RESIDUAL);
    tk_vk_trial_add(t, TK_OP_SIGMOID_GATE, TK_SLOT_GATE, TK_SLOT_GATE, TK_SLOT_SHARED_GATE);
    tk_vk_trial_add(t, TK_OP_SOFT_CAP, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL)->cap = 3;
}

/* The second layer has a window, a soft cap and sinks, and only the rows whose outputs are wanted. */
static void add_attention(tk_vk_trial *t, tk_vk_heads heads)
{
    tk_model *model = &t->model;
    const int n_heads = TK_VK_TRIAL_KV_HEADS * heads.group;
    t->layers[0] = t->layers[1] =
        (tk_layer){.n_heads = n_heads, .n_kv_heads = TK_VK_TRIAL_KV_HEADS, .head_dim = heads.head_dim};
    t->layers[1].window = 70;
    tk_model_set_cache_type(model, heads.is_q8_0);
    int *widths = model->slot_widths;
    widths[TK_SLOT_QUERY] = widths[TK_SLOT_ATTENDED] = widths[TK_SLOT_BRANCH] = n_heads * heads.head_dim;
    widths[TK_SLOT_QUERY_AND_GATE] = 2 * n_heads * heads.head_dim;
    widths[TK_SLOT_KEY] = widths[TK_SLOT_VALUE] = TK_VK_TRIAL_KV_HEADS * heads.head_dim;
    model->ropes[0] = (tk_rope){.dims = heads.head_dim};
    model->ropes[1] = (tk_rope){.dims = heads.head_dim / 2, .adjacent = true};
    model->n_ropes = 2;

    tk_vk_trial_add(t, TK_OP_ODD_HEADS, TK_SLOT_QUERY, TK_SLOT_QUERY_AND_GATE, TK_SLOT_QUERY_AND_GATE);
    tk_op *op = tk_vk_trial_add(t, TK_OP_NORM, TK_SLOT_QUERY, TK_SLOT_QUERY, TK_SLOT_QUERY);
    op->norm_width = op->vector_floats = heads.head_dim;
    tk_vk_trial_add(t, TK_OP_ROPE, TK_SLOT_QUERY, TK_SLOT_QUERY, TK_SLOT_QUERY);
    tk_vk_trial_add(t, TK_OP_ROPE, TK_SLOT_KEY, TK_SLOT_KEY, TK_SLOT_KEY)->rope = 1;
    for (int layer = 0; layer < model->n_layers; layer++) {
        tk_vk_trial_add(t, TK_OP_KV_WRITE, TK_SLOT_KEY, TK_SLOT_KEY, TK_SLOT_VALUE)->layer = layer;
        if (layer) tk_vk_trial_add(t, TK_OP_SELECT, TK_SLOT_QUERY, TK_SLOT_QUERY, TK_SLOT_QUERY)->outputs_only = true;
        op = tk_vk_trial_add(t, TK_OP_ATTENTION, layer ? TK_SLOT_BRANCH : TK_SLOT_ATTENDED, TK_SLOT_QUERY,
                             TK_SLOT_QUERY);
        op->layer = layer;
        op->outputs_only = layer;
        op->scale = 1 / sqrtf((float)heads.head_dim);
        op->cap = layer ? 4 : 0;
        op->vector_floats = layer ? n_heads : 0;
    }
}

tk_status tk_vk_check_layer(const tk_vk_runner_options *options, tk_vk_heads heads, double *error, tk_error *err)
{
    tk_vk_trial t;
    tk_vk_trial_begin(&t, options);
    if (heads.is_q8_0) t.tolerance *= 5; /* a key or a value may round the other way */
    /* A step of decoding, a prompt that crosses a page, and a new one that looks both ways. */
    t.spans[0] = (tk_span){.depth = 150, .length = 1, .n_outputs = 1};
    t.spans[1] = (tk_span){.depth = 110, .length = 22, .n_outputs = 19};
    t.spans[2] = (tk_span){.depth = 0, .length = 18, .n_outputs = 1, .mask = TK_MASK_BOTH_WAYS};
    add_row_operations(&t);
    add_attention(&t, heads);
    return tk_vk_trial_run(&t, "norms, RoPE and attention", error, err);
}

tk_status tk_vk_check_recurrence(const tk_vk_runner_options *options, tk_recurrent_shape shape, double *error,
                                 tk_error *err)
{
    tk_vk_trial t;
    tk_vk_trial_begin(&t, options);
    shape.n_layers = 2;
    shape.n_key_heads = shape.key_dim ? 2 : 0;
    shape.n_value_heads = 4;
    t.model.recurrent = shape;
    t.layers[0].recurrent_index = 1;
    t.spans[0] = (tk_span){.depth = 9, .length = 1};
    t.spans[1] = (tk_span){.depth = 9, .length = 21};
    t.spans[2] = (tk_span){.depth = 0, .length = 2};
    int *widths = t.model.slot_widths;
    const int width = widths[TK_SLOT_RECALLED] = shape.n_value_heads * shape.value_dim;
    widths[TK_SLOT_DELTA_INPUT] = shape.key_dim ? 2 * shape.n_key_heads * shape.key_dim + width : 3 * width;
    widths[TK_SLOT_DECAY] = widths[TK_SLOT_STRENGTH] = shape.n_value_heads;
    tk_op *op = tk_vk_trial_add(&t, shape.key_dim ? TK_OP_DELTA : TK_OP_CONVOLVE, TK_SLOT_RECALLED, TK_SLOT_DELTA_INPUT,
                                TK_SLOT_DELTA_INPUT);
    op->vector_floats = shape.key_dim ? shape.taps * op->in_width + 2 * shape.n_value_heads : shape.taps * width;
    return tk_vk_trial_run(&t, "recurrent layers", error, err);
}

/* The longest row of each type that the GPU would multiply by; 0 for a type that it would not. */
static void find_longest_rows(const tk_setup *setup, int longest[TK_TYPE_COUNT])
{
    const tk_model *model = setup->model;
    for (const tk_op *op = model->ops; op < model->ops + model->n_ops; op++)
        if (tk_op_multiplies(op) && tk_vk_knows(setup, op))
            longest[setup->types[op->matrix]] =
                TK_MAX(longest[setup->types[op->matrix]], model->matrices[op->matrix].k);
}

static tk_vk_heads heads_of(const tk_model *model, const tk_op *op)
{
    const tk_layer *layer = &model->layers[op->layer];
    return (tk_vk_heads){layer->n_heads / layer->n_kv_heads, layer->head_dim, model->kv.is_q8_0};
}

/* Whether the GPU takes it, and none before it needs the same check. */
static bool needs_check(const tk_setup *setup, const tk_op *op)
{
    const tk_model *model = setup->model;
    for (const tk_op *earlier = model->ops; earlier < op; earlier++) {
        if (earlier->kind != op->kind || !tk_vk_knows(setup, earlier)) continue;
        if (op->kind != TK_OP_ATTENTION) return false;
        const tk_vk_heads own = heads_of(model, op), other = heads_of(model, earlier);
        if (own.group == other.group && own.head_dim == other.head_dim) return false;
    }
    return tk_vk_knows(setup, op);
}

tk_status tk_vk_check_model(const tk_vk_runner_options *options, const tk_setup *setup, tk_error *err)
{
    const tk_model *model = setup->model;
    int longest[TK_TYPE_COUNT] = {0};
    bool attends = false;
    double error;
    find_longest_rows(setup, longest);
    for (tk_type type = 0; type < TK_TYPE_COUNT; type++)
        if (longest[type])
            TK_TRY(tk_vk_check_matmul(options, (tk_vk_matmuls){type, setup->max_rows, longest[type]}, &error, err));
    for (const tk_op *op = model->ops; op < model->ops + model->n_ops; op++) {
        if (!needs_check(setup, op)) continue;
        if (op->kind == TK_OP_ATTENTION) TK_TRY(tk_vk_check_layer(options, heads_of(model, op), &error, err));
        if (op->kind == TK_OP_EXPERT_MATMUL)
            TK_TRY(tk_vk_check_experts(options, setup->types[op->matrix], model->experts, &error, err));
        if (op->kind == TK_OP_DELTA || op->kind == TK_OP_CONVOLVE)
            TK_TRY(tk_vk_check_recurrence(options, model->recurrent, &error, err));
        attends |= op->kind == TK_OP_ATTENTION;
    }
    return attends ? TK_OK : tk_vk_check_layer(options, (tk_vk_heads){1, 16, false}, &error, err);
}

tk_status tk_vk_check_models_subnormals(const tk_vk_runner_options *options, const tk_setup *setup, tk_error *err)
{
    int longest[TK_TYPE_COUNT] = {0};
    find_longest_rows(setup, longest);
    for (tk_type type = 0; type < TK_TYPE_COUNT; type++)
        if (longest[type] && !tk_type_is_float(type)) TK_TRY(tk_vk_check_subnormals(options, type, err));
    return TK_OK;
}
