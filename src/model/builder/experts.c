#include "model/builder/experts.h"

#include <stdio.h>

#include "base/util.h"

static const tk_weight_name joined_name = {"ffn_gate_up_exps", "gate_up_proj"};

static void refuse_variants(const tk_settings *settings)
{
    if (!settings->gguf) {
        if (json_array_size(json_object_get(settings->json, "mlp_only_layers")))
            tk_settings_refuse(settings, "mlp_only_layers", TK_UNSUPPORTED, "every layer must have experts");
        if (tk_settings_int(settings, "decoder_sparse_step", 1, 1, TK_MAX_LAYERS) != 1)
            tk_settings_refuse(settings, "decoder_sparse_step", TK_UNSUPPORTED, "every layer must have experts");
    } else if (tk_settings_is_on(settings, "expert_weights_scale") &&
               tk_settings_positive(settings, "expert_weights_scale", 1) != 1) {
        tk_settings_refuse(settings, "expert_weights_scale", TK_UNSUPPORTED, "scaling the experts is not supported");
    }
}

static int read_size(const tk_settings *settings, const char *gguf_key, const char *json_key, int fallback, int max)
{
    return tk_settings_int(settings, tk_settings_key(settings, gguf_key, json_key),
                           settings->gguf ? TK_REQUIRED : fallback, 1, max);
}

void tk_experts_read(tk_builder *b, tk_experts defaults, int width, int shared_width)
{
    const tk_settings *settings = &b->settings;
    refuse_variants(settings);
    tk_experts *experts = &b->model->experts;
    const char *count_key = tk_settings_has(settings, "num_local_experts") ? "num_local_experts" : "num_experts";
    experts->count = read_size(settings, "expert_count", count_key, defaults.count, TK_MAX_EXPERTS);
    experts->n_chosen = read_size(settings, "expert_used_count", "num_experts_per_tok",
                                  TK_MIN(defaults.n_chosen, experts->count), TK_MIN(experts->count, TK_MAX_CHOSEN));
    /* A GGUF does not say, and llama.cpp always normalises. */
    experts->normalized = settings->gguf || defaults.normalized;
    width = read_size(settings, "expert_feed_forward_length", "moe_intermediate_size", width, TK_MAX_WIDTH);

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

static tk_matrix bind_expert(tk_builder *b, tk_weight_name name, int expert, int k, tk_tensor_rows rows)
{
    char own[64];
    snprintf(own, sizeof own, "mlp.experts.%d.%s", expert, name.folder);
    return tk_bind_matrix(&b->binder, tk_build_module(b, (tk_weight_name){NULL, own}).text, k, rows, true);
}

/* The experts come stacked in one tensor, perhaps joined with their other projection, or in a folder one by one.
 * `half` is this projection's place in a joined tensor, or -1. */
static void append_experts(tk_builder *b, tk_slot out, tk_slot in, tk_weight_name name, int half)
{
    const tk_experts *experts = &b->model->experts;
    const int *widths = b->widths;
    const int n = widths[out] / experts->n_chosen, k = widths[in] / (half < 0 ? experts->n_chosen : 1);
    const bool is_joined = half >= 0 && tk_bind_peek(&b->binder, stack_name(b, joined_name).text, NULL);
    const tk_module_name stack = stack_name(b, is_joined ? joined_name : name);
    const bool is_stacked = b->settings.gguf || tk_bind_peek(&b->binder, stack.text, NULL);
    const tk_tensor_rows rows = is_joined ? (tk_tensor_rows){half * n, n, 2 * n} : tk_all_rows(n);
    /* Without weights, all experts are alike, and there may be millions. */
    const bool is_one_by_one = !is_stacked && b->binder.has_weights;
    tk_matrix matrix =
        is_stacked ? tk_bind_stack(&b->binder, stack.text, k, rows, experts->count) : bind_expert(b, name, 0, k, rows);

    tk_op op = tk_build_op(b, TK_OP_EXPERT_MATMUL, name.gguf, out, in);
    op.matrix = tk_build_add_matrix(b, matrix);
    for (int expert = 1; expert < experts->count; expert++) {
        if (is_stacked) matrix.first_row += rows.total;
        if (is_one_by_one) matrix = bind_expert(b, name, expert, k, rows);
        tk_build_add_matrix(b, matrix);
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

void tk_build_experts(tk_builder *b)
{
    tk_build_matmul(b, TK_SLOT_SCORES, TK_SLOT_NORMED, TK_WEIGHT_ROUTER);
    tk_build_append(b, tk_build_op(b, TK_OP_ROUTE, "route", TK_SLOT_CHOICES, TK_SLOT_SCORES));
    append_experts(b, TK_SLOT_EXPERT_GATE, TK_SLOT_NORMED, (tk_weight_name){"ffn_gate_exps", "gate_proj"}, 0);
    append_experts(b, TK_SLOT_EXPERT_UP, TK_SLOT_NORMED, (tk_weight_name){"ffn_up_exps", "up_proj"}, 1);
    tk_build_binary(b, TK_OP_SWIGLU, "ffn_glu_exps", TK_SLOT_EXPERT_GATE, TK_SLOT_EXPERT_UP);
    append_experts(b, TK_SLOT_EXPERT_OUTPUT, TK_SLOT_EXPERT_GATE, (tk_weight_name){"ffn_down_exps", "down_proj"}, -1);
    tk_build_append(b, tk_op_make(b->widths, TK_OP_MIX, "mix", TK_SLOT_BRANCH, TK_SLOT_EXPERT_OUTPUT, TK_SLOT_CHOICES));
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
    if (b->widths[TK_SLOT_SHARED_GATE]) append_shared_expert(b);
}
