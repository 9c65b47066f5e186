/* Appends operations to a model, and knows what each weight is called in the two containers. */
#include "model/builder/builder.h"

#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/util.h"
#include "model/builder/pooling.h"

static const tk_weight_name weight_names[] = {
    [TK_WEIGHT_ATTN_NORM] = {"attn_norm", "input_layernorm"},
    [TK_WEIGHT_ATTN_Q] = {"attn_q", "self_attn.q_proj"},
    [TK_WEIGHT_ATTN_K] = {"attn_k", "self_attn.k_proj"},
    [TK_WEIGHT_ATTN_V] = {"attn_v", "self_attn.v_proj"},
    [TK_WEIGHT_ATTN_Q_NORM] = {"attn_q_norm", "self_attn.q_norm"},
    [TK_WEIGHT_ATTN_K_NORM] = {"attn_k_norm", "self_attn.k_norm"},
    [TK_WEIGHT_ATTN_OUTPUT] = {"attn_output", "self_attn.o_proj"},
    [TK_WEIGHT_FFN_NORM] = {"ffn_norm", "post_attention_layernorm"},
    [TK_WEIGHT_FFN_GATE] = {"ffn_gate", "mlp.gate_proj"},
    [TK_WEIGHT_FFN_UP] = {"ffn_up", "mlp.up_proj"},
    [TK_WEIGHT_FFN_DOWN] = {"ffn_down", "mlp.down_proj"},
    [TK_WEIGHT_POST_ATTN_NORM] = {"post_attention_norm", "post_attention_layernorm"},
    [TK_WEIGHT_PRE_FFN_NORM] = {"ffn_norm", "pre_feedforward_layernorm"},
    [TK_WEIGHT_POST_FFN_NORM] = {"post_ffw_norm", "post_feedforward_layernorm"},
    [TK_WEIGHT_DELTA_INPUT] = {"attn_qkv", "linear_attn.in_proj_qkv"},
    [TK_WEIGHT_RECALL_GATE] = {"attn_gate", "linear_attn.in_proj_z"},
    [TK_WEIGHT_STRENGTH] = {"ssm_beta", "linear_attn.in_proj_b"},
    [TK_WEIGHT_DECAY] = {"ssm_alpha", "linear_attn.in_proj_a"},
    [TK_WEIGHT_DELTA_OUTPUT] = {"ssm_out", "linear_attn.out_proj"},
    [TK_WEIGHT_ROUTER] = {"ffn_gate_inp", "mlp.gate"},
    [TK_WEIGHT_SHARED_ROUTER] = {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
    [TK_WEIGHT_SHARED_GATE] = {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
    [TK_WEIGHT_SHARED_UP] = {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
    [TK_WEIGHT_SHARED_DOWN] = {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
    [TK_WEIGHT_POST_DENSE_NORM] = {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
    [TK_WEIGHT_PRE_EXPERTS_NORM] = {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
    [TK_WEIGHT_POST_EXPERTS_NORM] = {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
    [TK_WEIGHT_INPUT_GATE] = {"inp_gate", "per_layer_input_gate"},
    [TK_WEIGHT_INPUT_PROJECTION] = {"proj", "per_layer_projection"},
    [TK_WEIGHT_POST_INPUT_NORM] = {"post_norm", "post_per_layer_input_norm"},
    [TK_WEIGHT_CONVOLUTION_INPUT] = {"shortconv.in_proj", "conv.in_proj"},
    [TK_WEIGHT_CONVOLUTION_OUTPUT] = {"shortconv.out_proj", "conv.out_proj"},
};
static const tk_weight_name qkv_name = {"attn_qkv", "self_attn.qkv_proj"};
static const tk_weight_name gate_up_name = {"ffn_up", "mlp.gate_up_proj"};
static const tk_weight_name sinks_name = {"attn_sinks.weight", "self_attn.sinks"};
static const tk_weight_name last_norm_name = {"output_norm", "norm"};

static bool failed(const tk_builder *b)
{
    return b->settings.first->status != TK_OK;
}

static void locate_language_model(tk_builder *b)
{
    /* A text model; a multimodal one, as transformers saves it and as it holds it; one saved without a head. */
    static const char *const layouts[][2] = {
        {"model.", "lm_head"},
        {"language_model.model.", "language_model.lm_head"},
        {"model.language_model.", "lm_head"},
        {"", "lm_head"},
    };
    for (size_t i = TK_COUNT(layouts); i-- > 0;) {
        b->body = layouts[i][0];
        b->head = layouts[i][1];
        if (tk_bind_peek(&b->binder, tk_build_embedding_module(b).text, "weight")) return;
    }
    /* Some versions of transformers repeat a part of the prefix each time that they save a model. */
    if (tk_bind_find_prefix(&b->binder, "embed_tokens.weight")) b->body = b->binder.prefix;
}

/* Few GGUFs state the size. */
static int gguf_vocabulary_size(const tk_builder *b)
{
    const tk_tensor *embedding = tk_bind_peek(&b->binder, tk_embedding_name.gguf, "weight");
    if (!embedding && b->binder.has_weights)
        TK_FAIL_FIRST(b->settings.first, TK_INVALID, "tensor %s.weight is missing", tk_embedding_name.gguf);
    const uint64_t size = embedding ? (uint64_t)embedding->dims[1]
                                    : tk_gguf_length(tk_gguf_find(b->settings.gguf, "tokenizer.ggml.tokens"));
    return (int)TK_MIN(size, INT_MAX);
}

bool tk_build_begin(tk_builder *b, tk_hyperparameters defaults)
{
    tk_hyperparameters *p = &b->parameters;
    if (b->settings.gguf) {
        b->body = "";
        b->head = "output";
        *p = (tk_hyperparameters){.n_vocab = gguf_vocabulary_size(b),
                                  .gelu = defaults.gelu,
                                  .norm_epsilon = defaults.norm_epsilon,
                                  .features = defaults.features,
                                  .both_ways = defaults.both_ways,
                                  .is_bert = defaults.is_bert,
                                  .has_experts = defaults.has_experts,
                                  .has_rope_sections = defaults.has_rope_sections,
                                  .has_sliding_heads = defaults.has_sliding_heads,
                                  .joined_gate_up = defaults.joined_gate_up};
    } else {
        locate_language_model(b);
        *p = defaults;
    }
    tk_hyperparameters_read(&b->settings, p);
    if (failed(b)) return false;

    tk_model *model = b->model;
    model->n_vocab = b->widths[TK_SLOT_LOGITS] = p->n_vocab;
    model->width = b->widths[TK_SLOT_RESIDUAL] = b->widths[TK_SLOT_NORMED] = b->widths[TK_SLOT_BRANCH] = p->width;
    model->norm_epsilon = (float)p->norm_epsilon;
    model->layers = tk_calloc(p->n_layers, sizeof *model->layers);
    if (!model->layers) TK_FAIL_FIRST_MEMORY(b->settings.first);
    for (int i = 0; model->layers && i < p->n_layers; i++)
        model->layers[i] = tk_hyperparameters_layer(&b->settings, p, i);
    if (b->settings.gguf && defaults.has_draft_layers) { /* which its count of layers includes */
        b->binder.spare_layers.count = tk_settings_int(&b->settings, "nextn_predict_layers", 0, 0, p->n_layers - 1);
        b->binder.spare_layers.first = p->n_layers -= b->binder.spare_layers.count;
    }
    model->n_layers = p->n_layers;
    return !failed(b);
}

void tk_build_windows(tk_builder *b, tk_sliding_pattern pattern)
{
    tk_model *model = b->model;
    tk_hyperparameters_windows(&b->settings, pattern, model->n_layers, model->layers);
    for (tk_layer *layer = model->layers; layer < model->layers + model->n_layers; layer++)
        if (layer->window) layer->head_dim = b->parameters.sliding_head_dim;
}

void tk_build_shared_kv(tk_builder *b, int count)
{
    if (b->build_draft_head) return; /* it shares another model's */
    tk_layer *layers = b->model->layers;
    for (int first = b->model->n_layers - count, i = first; i < b->model->n_layers; i++) {
        int source = first - 1;
        while (source >= 0 && layers[source].window != layers[i].window) source--;
        if (source < 0 || layers[source].n_kv_heads != layers[i].n_kv_heads) {
            TK_FAIL_FIRST(b->settings.first, TK_INVALID,
                          "layer %d shares keys and values: want an earlier layer with its window and KV heads", i);
            return;
        }
        layers[i].state = TK_STATE_SHARED;
        layers[i].source = source;
    }
}

static bool shares_kv(const tk_builder *b)
{
    return tk_build_layer(b)->state == TK_STATE_SHARED;
}

tk_op tk_build_op(const tk_builder *b, tk_op_kind kind, const char *name, tk_slot out, tk_slot in)
{
    return tk_op_make(b->widths, kind, name, out, in, in);
}

void tk_build_append(tk_builder *b, tk_op op)
{
    tk_model *model = b->model;
    if (!tk_reserve(&model->ops, &b->op_capacity, model->n_ops + 1, sizeof op)) TK_FAIL_FIRST_MEMORY(b->settings.first);
    if (failed(b)) {
        tk_free((float *)op.vector);
        return;
    }
    assert(!tk_op_traits_of(&op)->in_place || op.out == op.in);
    model->slot_widths[op.out] = TK_MAX(model->slot_widths[op.out], op.out_width);
    op.stage = b->stage;
    op.layer = b->layer;
    op.outputs_only = b->outputs_only;
    model->ops[model->n_ops++] = op;
}

void tk_build_binary(tk_builder *b, tk_op_kind kind, const char *name, tk_slot in, tk_slot other)
{
    tk_build_append(b, tk_op_make(b->widths, kind, name, in, in, other));
}

int tk_build_add_matrix(tk_builder *b, tk_matrix matrix)
{
    tk_model *model = b->model;
    if (!tk_reserve(&model->matrices, &b->matrix_capacity, model->n_matrices + 1, sizeof matrix))
        TK_FAIL_FIRST_MEMORY(b->settings.first);
    if (failed(b)) return -1;
    model->matrices[model->n_matrices] = matrix;
    return model->n_matrices++;
}

int tk_build_add_table(tk_builder *b, const char *module, int width)
{
    if (tk_bind_peek(&b->binder, module, "qweight")) /* AWQ's tensors cannot be read a row at a time */
        TK_FAIL_FIRST(b->settings.first, TK_UNSUPPORTED, "%s is quantised: want an embedding of floats", module);
    return tk_build_add_matrix(b, tk_bind_matrix(&b->binder, module, width, tk_all_rows(b->parameters.n_vocab), false));
}

void tk_build_scaled_norm(tk_builder *b, tk_op op, const char *name, int width, double scale)
{
    float *vector = tk_bind_vector(&b->binder, name, NULL, tk_all_rows(width));
    for (int i = 0; vector && i < width; i++)
        vector[i] = (b->parameters.norms_less_one ? vector[i] + 1 : vector[i]) * (float)scale;
    op.vector = vector;
    op.vector_floats = op.norm_width = width;
    tk_build_append(b, op);
}

static void append_norm(tk_builder *b, tk_op op, const char *module, int width, double scale)
{
    char name[sizeof(tk_module_name) + sizeof ".weight"];
    snprintf(name, sizeof name, "%s.weight", module);
    tk_build_scaled_norm(b, op, name, width, scale);
}

void tk_build_norm(tk_builder *b, tk_slot out, tk_slot in, tk_weight weight)
{
    const tk_weight_name name = weight_names[weight];
    append_norm(b, tk_build_op(b, TK_OP_NORM, name.gguf, out, in), tk_build_module(b, name).text, b->widths[in], 1);
}

void tk_build_head_norm(tk_builder *b, tk_slot slot, tk_weight weight)
{
    if (slot == TK_SLOT_KEY && shares_kv(b)) return;
    const tk_weight_name name = weight_names[weight];
    append_norm(b, tk_build_op(b, TK_OP_NORM, name.gguf, slot, slot), tk_build_module(b, name).text,
                tk_build_layer(b)->head_dim, 1);
}

static const float *bind_bias(tk_builder *b, const char *module, tk_tensor_rows rows, bool configured)
{
    const bool present = b->settings.gguf ? tk_bind_peek(&b->binder, module, "bias") != NULL : configured;
    return present ? tk_bind_vector(&b->binder, module, "bias", rows) : NULL;
}

static bool has_bias(const tk_hyperparameters *p, tk_weight weight)
{
    if (weight == TK_WEIGHT_ATTN_Q || weight == TK_WEIGHT_ATTN_K || weight == TK_WEIGHT_ATTN_V) return p->qkv_bias;
    if (weight == TK_WEIGHT_ROUTER) return p->features & TK_HAS_CLAMPED_EXPERTS;
    return weight == TK_WEIGHT_ATTN_OUTPUT ? p->attention_output_bias : p->ffn_bias;
}

static void append_matmul(tk_builder *b, tk_slot out, tk_slot in, tk_weight weight, tk_weight_name stored,
                          tk_tensor_rows rows)
{
    if (failed(b)) return;
    const tk_module_name module = tk_build_module(b, stored);
    tk_op op = tk_build_op(b, TK_OP_MATMUL, weight_names[weight].gguf, out, in);
    op.matrix = tk_build_add_matrix(b, tk_bind_matrix(&b->binder, module.text, b->widths[in], rows, true));
    op.vector = bind_bias(b, module.text, rows, has_bias(&b->parameters, weight));
    op.vector_floats = rows.count;
    tk_build_append(b, op);
}

void tk_build_matmul(tk_builder *b, tk_slot out, tk_slot in, tk_weight weight)
{
    append_matmul(b, out, in, weight, weight_names[weight], tk_all_rows(b->widths[out]));
}

void tk_build_projections(tk_builder *b, tk_slot in, const tk_projection *parts, size_t n_parts,
                          const tk_weight_name *joined)
{
    tk_tensor_rows rows = {0};
    for (size_t i = 0; i < n_parts; i++) rows.total += b->widths[parts[i].out];
    for (size_t i = 0; i < n_parts; i++, rows.first += rows.count) {
        rows.count = b->widths[parts[i].out];
        if (joined)
            append_matmul(b, parts[i].out, in, parts[i].weight, *joined, rows);
        else
            tk_build_matmul(b, parts[i].out, in, parts[i].weight);
    }
}

static void project_qkv(tk_builder *b, tk_slot query, tk_slot in)
{
    const tk_projection parts[] = {
        {query, TK_WEIGHT_ATTN_Q}, {TK_SLOT_KEY, TK_WEIGHT_ATTN_K}, {TK_SLOT_VALUE, TK_WEIGHT_ATTN_V}};
    const bool is_joined = b->settings.gguf
                               ? tk_bind_peek(&b->binder, tk_build_module(b, qkv_name).text, "weight") != NULL
                               : b->parameters.joined_qkv;
    const int *widths = b->widths;
    if (shares_kv(b) && is_joined) /* its unused K and V follow */
        append_matmul(b, query, in, TK_WEIGHT_ATTN_Q, qkv_name,
                      (tk_tensor_rows){0, widths[query], widths[query] + widths[TK_SLOT_KEY] + widths[TK_SLOT_VALUE]});
    else if (shares_kv(b))
        tk_build_matmul(b, query, in, TK_WEIGHT_ATTN_Q);
    else
        tk_build_projections(b, in, parts, TK_COUNT(parts), is_joined ? &qkv_name : NULL);
}

void tk_build_qkv(tk_builder *b, tk_slot in)
{
    project_qkv(b, TK_SLOT_QUERY, in);
}

void tk_build_gated_qkv(tk_builder *b, tk_slot in)
{
    int *widths = b->widths;
    widths[TK_SLOT_ATTENTION_GATE] = widths[TK_SLOT_QUERY];
    widths[TK_SLOT_QUERY_AND_GATE] = 2 * widths[TK_SLOT_QUERY];
    project_qkv(b, TK_SLOT_QUERY_AND_GATE, in);
    tk_build_append(b, tk_build_op(b, TK_OP_EVEN_HEADS, "take_query", TK_SLOT_QUERY, TK_SLOT_QUERY_AND_GATE));
    tk_build_append(b, tk_build_op(b, TK_OP_ODD_HEADS, "take_gate", TK_SLOT_ATTENTION_GATE, TK_SLOT_QUERY_AND_GATE));
}

void tk_build_feed_forward(tk_builder *b, tk_slot out, tk_slot in)
{
    static const tk_projection parts[] = {{TK_SLOT_GATE, TK_WEIGHT_FFN_GATE}, {TK_SLOT_UP, TK_WEIGHT_FFN_UP}};
    tk_build_projections(b, in, parts, TK_COUNT(parts), b->parameters.joined_gate_up ? &gate_up_name : NULL);
    tk_build_binary(b, b->parameters.gelu ? TK_OP_GEGLU : TK_OP_SWIGLU, "ffn_glu", TK_SLOT_GATE, TK_SLOT_UP);
    tk_build_matmul(b, out, TK_SLOT_GATE, TK_WEIGHT_FFN_DOWN);
}

static void append_rope(tk_builder *b, const char *name, tk_slot slot, int rope)
{
    if (rope == TK_NO_ROPE) return;
    tk_op op = tk_build_op(b, TK_OP_ROPE, name, slot, slot);
    op.rope = rope;
    tk_build_append(b, op);
}

void tk_build_select(tk_builder *b, const char *name, tk_slot slot)
{
    const bool is_last = b->layer == b->model->n_layers - 1 || tk_build_layer(b)[1].state == TK_STATE_SHARED;
    if (!is_last || shares_kv(b)) return;
    b->outputs_only = true;
    tk_build_append(b, tk_build_op(b, TK_OP_SELECT, name, slot, slot));
}

void tk_build_attention(tk_builder *b, int rope)
{
    append_rope(b, "rope_q", TK_SLOT_QUERY, rope == 0 ? b->query_rope : rope);
    if (!shares_kv(b)) {
        append_rope(b, "rope_k", TK_SLOT_KEY, rope);
        tk_build_binary(b, TK_OP_KV_WRITE, "kv_write", TK_SLOT_KEY, TK_SLOT_VALUE);
    }
    tk_build_select(b, "select_residual", TK_SLOT_RESIDUAL);
    tk_build_select(b, "select_query", TK_SLOT_QUERY);
    b->stage = TK_STAGE_ATTENTION;
    tk_op op = tk_build_op(b, TK_OP_ATTENTION, "attention", TK_SLOT_ATTENDED, TK_SLOT_QUERY);
    const double scale = b->parameters.attention_scale;
    op.scale = (float)(scale ? scale : 1 / sqrt(tk_build_layer(b)->head_dim));
    op.cap = (float)b->parameters.score_cap;
    if (b->parameters.features & TK_HAS_SINKS) {
        op.vector_floats = tk_build_layer(b)->n_heads;
        op.vector =
            tk_bind_vector(&b->binder, tk_build_module(b, sinks_name).text, NULL, tk_all_rows(op.vector_floats));
    }
    tk_build_append(b, op);
    b->stage = TK_STAGE_G2;
}

void tk_build_scale(tk_builder *b, const char *name, tk_slot slot, double scale)
{
    tk_op op = tk_build_op(b, TK_OP_SCALE, name, slot, slot);
    op.scale = (float)scale;
    tk_build_append(b, op);
}

void tk_build_add(tk_builder *b, tk_slot sum, tk_slot term)
{
    tk_build_binary(b, TK_OP_ADD, "add", sum, term);
}

/* The index of the output head's matrix. */
static int bind_head(tk_builder *b)
{
    const tk_hyperparameters *p = &b->parameters;
    const bool stored = tk_bind_peek(&b->binder, b->head, "weight") || tk_bind_peek(&b->binder, b->head, "qweight");
    if (failed(b) || (p->tied && !stored)) return 0;
    const tk_matrix head = tk_bind_matrix(&b->binder, b->head, p->width, tk_all_rows(p->n_vocab), false);
    /* Some tied folders, Qwen3's among them, hold a second copy of the embedding. */
    if (p->tied && !b->settings.gguf && tk_bind_same_weights(&b->binder, &head, &b->model->matrices[0])) return 0;
    return tk_build_add_matrix(b, head);
}

void tk_build_begin_layer(tk_builder *b, int index)
{
    b->layer = index;
    b->stage = TK_STAGE_G1;
    tk_layer *layer = &b->model->layers[index];
    /* Some models state a window that is wider than any context, and so never gives a page back. */
    if (layer->state == TK_STATE_FULL && layer->window && layer->window < b->parameters.context &&
        !b->model->recurrent.n_layers)
        layer->state = TK_STATE_WINDOW;
    b->widths[TK_SLOT_QUERY] = b->widths[TK_SLOT_ATTENDED] = layer->n_heads * layer->head_dim;
    b->widths[TK_SLOT_KEY] = b->widths[TK_SLOT_VALUE] = layer->n_kv_heads * layer->head_dim;
    if (layer->ffn_width) b->widths[TK_SLOT_GATE] = b->widths[TK_SLOT_UP] = layer->ffn_width;
}

void tk_build_decoder(tk_builder *b, double embedding_scale, void (*layer)(tk_builder *))
{
    if (failed(b)) return;
    tk_hyperparameters *p = &b->parameters;
    b->model->trained_context = p->context;
    if (b->build_draft_head) {
        b->build_draft_head(b, layer);
        return;
    }
    if (b->settings.gguf && tk_settings_is_on(&b->settings, "attention.scale"))
        p->attention_scale = tk_settings_positive(&b->settings, "attention.scale", TK_REQUIRED);
    if (b->settings.gguf && tk_settings_is_on(&b->settings, "embedding_scale"))
        embedding_scale = tk_settings_positive(&b->settings, "embedding_scale", TK_REQUIRED);
    /* The residual is kept divided by the blocks' factor, so they need not apply it. Only norms read the residual. */
    if (p->branch_scale > 0) {
        embedding_scale /= p->branch_scale;
        b->model->norm_epsilon = (float)(p->norm_epsilon / (p->branch_scale * p->branch_scale));
    }

    const tk_tensor_rows vocabulary = tk_all_rows(p->n_vocab);
    tk_op embed = tk_build_op(b, TK_OP_EMBED, tk_embedding_name.gguf, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL);
    embed.matrix = tk_build_add_table(b, tk_build_embedding_module(b).text, p->width);
    embed.scale = (float)embedding_scale;
    tk_build_append(b, embed);

    for (int i = 0; i < p->n_layers && !failed(b); i++) {
        tk_build_begin_layer(b, i);
        layer(b);
    }

    tk_op last_norm = tk_build_op(b, TK_OP_NORM, last_norm_name.gguf, TK_SLOT_NORMED, TK_SLOT_RESIDUAL);
    last_norm.gives_hidden = true;
    const bool is_ollamas = b->settings.gguf && tk_bind_peek(&b->binder, "norm", "weight"); /* in EmbeddingGemma */
    append_norm(b, last_norm, is_ollamas ? "norm" : tk_build_outer_module(b, last_norm_name).text, p->width,
                p->logit_divisor > 0 ? 1 / p->logit_divisor : 1);
    tk_build_pooler(b);
    if (b->model->pooler) {
        tk_bind_ignore(&b->binder, b->head);
        return;
    }
    tk_op head = tk_build_op(b, TK_OP_MATMUL, "output", TK_SLOT_LOGITS, TK_SLOT_NORMED);
    head.matrix = bind_head(b);
    head.vector = bind_bias(b, b->head, vocabulary, false);
    head.vector_floats = p->n_vocab;
    tk_build_append(b, head);
    if (p->logit_divisor > 0 && head.vector)
        TK_FAIL_FIRST(b->settings.first, TK_UNSUPPORTED, "%s has a bias, and scaled logits may not", b->head);
    tk_op cap = tk_build_op(b, TK_OP_SOFT_CAP, "logit_cap", TK_SLOT_LOGITS, TK_SLOT_LOGITS);
    cap.cap = (float)p->logit_cap;
    if (cap.cap > 0) tk_build_append(b, cap);
}
