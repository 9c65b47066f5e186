#include "model/builder/experts.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"

static const tk_weight_name joined_name = {"ffn_gate_up_exps", "gate_up_proj"},
                            down_name = {"ffn_down_exps", "down_proj"};

static void refuse_variants(const tk_settings *settings)
{
    if (!settings->gguf) {
        if (json_array_size(json_object_get(settings->json, "mlp_only_layers")))
            tk_settings_refuse(settings, "mlp_only_layers", TK_UNSUPPORTED, "every layer must have experts");
        if (tk_settings_int(settings, "decoder_sparse_step", 1, 1, TK_MAX_LAYERS) != 1)
            tk_settings_refuse(settings, "decoder_sparse_step", TK_UNSUPPORTED, "every layer must have experts");
    }
    const char *scale_key = tk_settings_key(settings, "expert_weights_scale", "routed_scaling_factor");
    if (tk_settings_is_on(settings, scale_key) && tk_settings_positive(settings, scale_key, 1) != 1)
        tk_settings_refuse(settings, scale_key, TK_UNSUPPORTED, "scaling the experts is not supported");
}

static int read_size(const tk_settings *settings, const char *gguf_key, const char *json_key, int fallback, int max)
{
    return tk_settings_int(settings, tk_settings_key(settings, gguf_key, json_key),
                           settings->gguf ? TK_REQUIRED : fallback, 1, max);
}

static bool are_clamped(const tk_builder *b)
{
    return b->parameters.features & TK_HAS_CLAMPED_EXPERTS;
}

/* Ollama's files of gpt-oss and Qwen3-VL do not state it. */
static int stored_width(const tk_builder *b)
{
    const tk_tensor *down = tk_bind_peek(&b->binder, "blk.0.ffn_down_exps", "weight");
    return down && down->dims[0] > 0 && down->dims[0] <= TK_MAX_WIDTH ? (int)down->dims[0] : TK_REQUIRED;
}

void tk_experts_read(tk_builder *b, tk_experts defaults, int width, int shared_width)
{
    const tk_settings *settings = &b->settings;
    refuse_variants(settings);
    tk_experts *experts = &b->model->experts;
    const char *count_key = tk_settings_has(settings, "num_local_experts") ? "num_local_experts" : "num_experts";
    experts->count = read_size(settings, "expert_count", count_key, defaults.count, TK_MAX_EXPERTS);
    experts->n_chosen =
        read_size(settings, "expert_used_count", tk_settings_either(settings, "num_experts_per_tok", "top_k_experts"),
                  TK_MIN(defaults.n_chosen, experts->count), TK_MIN(experts->count, TK_MAX_CHOSEN));
    /* A GGUF does not say, and llama.cpp always normalises. */
    experts->normalized = settings->gguf || defaults.normalized;
    experts->by_sigmoid = defaults.by_sigmoid;
    width = tk_settings_int(settings, tk_settings_key(settings, "expert_feed_forward_length", "moe_intermediate_size"),
                            settings->gguf ? stored_width(b) : width, 1, TK_MAX_WIDTH);

    int *widths = b->widths;
    widths[TK_SLOT_SCORES] = experts->count;
    widths[TK_SLOT_CHOICES] = 2 * experts->n_chosen;
    widths[TK_SLOT_EXPERT_GATE] = widths[TK_SLOT_EXPERT_UP] = experts->n_chosen * width;
    widths[TK_SLOT_EXPERT_OUTPUT] = experts->n_chosen * b->parameters.width;
    if (!shared_width) return;
    widths[TK_SLOT_GATE] = widths[TK_SLOT_UP] = read_size(
        settings, "expert_shared_feed_forward_length", "shared_expert_intermediate_size", shared_width, TK_MAX_WIDTH);
    widths[TK_SLOT_SHARED_GATE] = 1;
}

/* In a folder, a tensor that stacks the experts has no ".weight". */
static tk_module_name stack_name(const tk_builder *b, tk_weight_name name)
{
    char gguf[64], folder[64];
    snprintf(gguf, sizeof gguf, "%s.weight", name.gguf);
    snprintf(folder, sizeof folder, "mlp.experts.%s", name.folder);
    return tk_build_module(b, (tk_weight_name){gguf, folder});
}

static bool holds_joined(const tk_builder *b)
{
    return tk_bind_peek(&b->binder, stack_name(b, joined_name).text, NULL) != NULL;
}

/* Qwen3-VL was published with a column for each output. Newer transformers saves rows, and only the shapes tell. */
static bool are_transposed(const tk_builder *b)
{
    if (b->settings.gguf || strcmp(b->model->architecture, "qwen3vlmoe") != 0) return false;
    const tk_tensor *joined = tk_bind_peek(&b->binder, stack_name(b, joined_name).text, NULL);
    const tk_tensor *down = tk_bind_peek(&b->binder, stack_name(b, down_name).text, NULL);
    return joined && down && (joined->dims[0] != b->parameters.width || down->dims[1] != b->parameters.width);
}

static tk_module_name expert_name(const tk_builder *b, tk_weight_name name, int expert)
{
    char own[64];
    snprintf(own, sizeof own, "mlp.experts.%d.%s", expert, name.folder);
    return tk_build_module(b, (tk_weight_name){own, own});
}

static tk_matrix bind_expert(tk_builder *b, tk_weight_name name, int expert, int k, tk_tensor_rows rows)
{
    return tk_bind_matrix(&b->binder, expert_name(b, name, expert).text, k, rows, true);
}

/* One projection of all the experts. */
typedef struct {
    tk_weight_name name;
    int half; /* its place in a tensor that joins gate and up, or -1 */
    int k, n;
} projection;

/* The experts come stacked in one tensor, perhaps joined with their other projection, or one by one, as in a folder
 * or an MTP layer of Ollama's. Returns the first one's index. */
static int add_matrices(tk_builder *b, const projection *p)
{
    const int count = b->model->experts.count;
    const bool is_joined = p->half >= 0 && holds_joined(b);
    const tk_module_name stack = stack_name(b, is_joined ? joined_name : p->name);
    const bool is_stacked = b->settings.gguf ? !tk_bind_peek(&b->binder, expert_name(b, p->name, 0).text, "weight")
                                             : tk_bind_peek(&b->binder, stack.text, NULL) != NULL;
    const tk_tensor_rows rows = is_joined ? (tk_tensor_rows){p->half * p->n, p->n, 2 * p->n} : tk_all_rows(p->n);
    /* Without weights, all experts are alike, and there may be millions. */
    const bool is_one_by_one = !is_stacked && b->binder.has_weights;
    tk_matrix matrix = is_stacked ? (are_transposed(b) ? tk_bind_column_stack : tk_bind_stack)(&b->binder, stack.text,
                                                                                               p->k, rows, count)
                                  : bind_expert(b, p->name, 0, p->k, rows);

    const int first = tk_build_add_matrix(b, matrix);
    for (int expert = 1; expert < count; expert++) {
        if (is_stacked) matrix.first_row += rows.total;
        if (is_one_by_one) matrix = bind_expert(b, p->name, expert, p->k, rows);
        tk_build_add_matrix(b, matrix);
    }
    return first;
}

/* In gpt-oss's folders and Ollama's first files of it, the gate has the even rows of a joined tensor, and up the odd.
 */
static bool are_interleaved(const tk_builder *b)
{
    return are_clamped(b) && (!b->settings.gguf || holds_joined(b));
}

static int add_interleaved_matrices(tk_builder *b, const projection *p)
{
    const bool is_joined = p->half >= 0;
    const tk_tensor_rows rows = is_joined ? (tk_tensor_rows){p->half, p->n, 2 * p->n} : tk_all_rows(p->n);
    tk_matrix matrix = (b->settings.gguf ? tk_bind_stack : tk_bind_gpt_oss_stack)(
        &b->binder, stack_name(b, is_joined ? joined_name : p->name).text, p->k, rows, b->model->experts.count);
    matrix.is_interleaved = is_joined;
    const int first = tk_build_add_matrix(b, matrix);
    for (int expert = 1; expert < b->model->experts.count; expert++) {
        matrix.first_row += rows.total;
        tk_build_add_matrix(b, matrix);
    }
    return first;
}

static float *bind_biases(tk_builder *b, const projection *p)
{
    const bool is_joined = are_interleaved(b) && p->half >= 0;
    const int count = b->model->experts.count;
    char gguf[64], folder[64];
    snprintf(gguf, sizeof gguf, "%s.bias", is_joined ? joined_name.gguf : p->name.gguf);
    snprintf(folder, sizeof folder, "mlp.experts.%s_bias", is_joined ? joined_name.folder : p->name.folder);
    float *biases = tk_bind_vectors(&b->binder, tk_build_module(b, (tk_weight_name){gguf, folder}).text,
                                    is_joined ? 2 * p->n : p->n, count);
    for (int i = 0; biases && is_joined && i < count * p->n; i++) biases[i] = biases[2 * i + p->half];
    return biases;
}

static void append_experts(tk_builder *b, tk_slot out, tk_slot in, tk_weight_name name, int half)
{
    const tk_experts *experts = &b->model->experts;
    const projection p = {name, half, b->widths[in] / (half < 0 ? experts->n_chosen : 1),
                          b->widths[out] / experts->n_chosen};
    tk_op op = tk_build_op(b, TK_OP_EXPERT_MATMUL, name.gguf, out, in);
    op.matrix = are_interleaved(b) ? add_interleaved_matrices(b, &p) : add_matrices(b, &p);
    if (are_clamped(b)) {
        op.vector = bind_biases(b, &p);
        op.vector_floats = experts->count * p.n;
    }
    tk_build_append(b, op);
}

static void append_shared_expert(tk_builder *b)
{
    tk_build_matmul(b, TK_SLOT_SHARED_GATE, TK_SLOT_NORMED, TK_WEIGHT_SHARED_ROUTER);
    tk_build_matmul(b, TK_SLOT_GATE, TK_SLOT_NORMED, TK_WEIGHT_SHARED_GATE);
    tk_build_matmul(b, TK_SLOT_UP, TK_SLOT_NORMED, TK_WEIGHT_SHARED_UP);
    tk_build_binary(b, TK_OP_SWIGLU, "ffn_glu_shexp", TK_SLOT_GATE, TK_SLOT_UP);
    tk_build_matmul(b, TK_SLOT_BRANCH, TK_SLOT_GATE, TK_WEIGHT_SHARED_DOWN);
    tk_build_binary(b, TK_OP_SIGMOID_GATE, "ffn_weigh_shexp", TK_SLOT_BRANCH, TK_SLOT_SHARED_GATE);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
}

void tk_build_routed_experts(tk_builder *b, tk_slot out, tk_slot router_in, const tk_weight_name *route_vector)
{
    tk_build_matmul(b, TK_SLOT_SCORES, router_in, TK_WEIGHT_ROUTER);
    tk_op route = tk_build_op(b, TK_OP_ROUTE, "route", TK_SLOT_CHOICES, TK_SLOT_SCORES);
    if (route_vector) {
        route.vector_floats = b->model->experts.count;
        route.vector =
            tk_bind_vector(&b->binder, tk_build_module(b, *route_vector).text, NULL, tk_all_rows(route.vector_floats));
    }
    tk_build_append(b, route);
    const tk_op_kind activation = are_clamped(b)       ? TK_OP_CLAMPED_SWIGLU
                                  : b->parameters.gelu ? TK_OP_GEGLU
                                                       : TK_OP_SWIGLU;
    append_experts(b, TK_SLOT_EXPERT_GATE, TK_SLOT_NORMED, (tk_weight_name){"ffn_gate_exps", "gate_proj"}, 0);
    append_experts(b, TK_SLOT_EXPERT_UP, TK_SLOT_NORMED, (tk_weight_name){"ffn_up_exps", "up_proj"}, 1);
    tk_build_binary(b, activation, "ffn_glu_exps", TK_SLOT_EXPERT_GATE, TK_SLOT_EXPERT_UP);
    append_experts(b, TK_SLOT_EXPERT_OUTPUT, TK_SLOT_EXPERT_GATE, down_name, -1);
    tk_build_append(b, tk_op_make(b->widths, TK_OP_MIX, "mix", out, TK_SLOT_EXPERT_OUTPUT, TK_SLOT_CHOICES));
}

void tk_build_experts(tk_builder *b)
{
    tk_build_routed_experts(b, TK_SLOT_BRANCH, TK_SLOT_NORMED, NULL);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
    if (b->widths[TK_SLOT_SHARED_GATE]) append_shared_expert(b);
}
