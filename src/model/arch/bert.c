/* BERT, XLM-RoBERTa and nomic-bert: encoders that attend both ways, with a LayerNorm after each block. */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "model/arch/architectures.h"
#include "model/builder/pooling.h"

enum { MAX_SEGMENTS = 256 };

typedef struct {
    const char *layers; /* what comes before a layer's number in a folder */
    const char *embedding_norm, *attention_output, *attention_norm, *ffn_up, *ffn_down, *ffn_norm;
} folder_names;

static const folder_names bert_names = {
    "encoder.layer",      "embeddings.LayerNorm", "attention.output.dense", "attention.output.LayerNorm",
    "intermediate.dense", "output.dense",         "output.LayerNorm"};
static const folder_names nomic_names = {"encoder.layers", "emb_ln",  "attn.out_proj", "norm1",
                                         "mlp.fc11",       "mlp.fc2", "norm2"};

typedef struct {
    tk_builder *b;
    const folder_names *names;
    bool is_nomic;      /* RoPE instead of a table of positions, SwiGLU, and one tensor for Q, K and V */
    int first_position; /* its row in the table */
} encoder;

static tk_module_name outer(const encoder *e, const char *gguf, const char *folder)
{
    tk_module_name module;
    snprintf(module.text, sizeof module.text, "%s%s", e->b->body, tk_settings_key(&e->b->settings, gguf, folder));
    return module;
}

static tk_module_name inner(const encoder *e, const char *gguf, const char *folder)
{
    if (e->b->settings.gguf) return tk_build_module(e->b, (tk_weight_name){gguf, NULL});
    tk_module_name module;
    snprintf(module.text, sizeof module.text, "%s%s.%d.%s", e->b->body, e->names->layers, e->b->layer, folder);
    return module;
}

/* Takes both vectors, and gives the first followed by the second. */
static float *join(tk_builder *b, float *first, size_t n_first, float *second, size_t n_second)
{
    float *both = first && second ? tk_calloc(n_first + n_second, sizeof *both) : NULL;
    if (both) {
        memcpy(both, first, n_first * sizeof *both);
        memcpy(both + n_first, second, n_second * sizeof *both);
    } else if (first && second) {
        TK_FAIL_FIRST_MEMORY(b->settings.first);
    }
    tk_free(first);
    tk_free(second);
    return both;
}

static void normalize(tk_builder *b, const char *name, tk_module_name module)
{
    const int width = b->model->width;
    const bool is_old = tk_bind_peek(&b->binder, module.text, "gamma") != NULL; /* TensorFlow's names */
    float *gains = tk_bind_vector(&b->binder, module.text, is_old ? "gamma" : "weight", tk_all_rows(width));
    float *biases = tk_bind_vector(&b->binder, module.text, is_old ? "beta" : "bias", tk_all_rows(width));
    tk_op op = tk_build_op(b, TK_OP_LAYER_NORM, name, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL);
    op.vector = join(b, gains, width, biases, width);
    op.vector_floats = 2 * width;
    tk_build_append(b, op);
}

static void project_rows(const encoder *e, const char *name, tk_slot out, tk_slot in, tk_module_name module,
                         tk_tensor_rows rows)
{
    tk_builder *b = e->b;
    tk_op op = tk_build_op(b, TK_OP_MATMUL, name, out, in);
    op.matrix = tk_build_add_matrix(b, tk_bind_matrix(&b->binder, module.text, b->widths[in], rows, true));
    if (!e->is_nomic || tk_bind_peek(&b->binder, module.text, "bias"))
        op.vector = tk_bind_vector(&b->binder, module.text, "bias", rows);
    op.vector_floats = rows.count;
    tk_build_append(b, op);
}

static void project(const encoder *e, tk_slot out, tk_slot in, const char *gguf, const char *folder)
{
    project_rows(e, gguf, out, in, inner(e, gguf, folder), tk_all_rows(e->b->widths[out]));
}

static void project_qkv(const encoder *e)
{
    static const tk_weight_name names[] = {
        {"attn_q", "attention.self.query"}, {"attn_k", "attention.self.key"}, {"attn_v", "attention.self.value"}};
    static const tk_slot slots[] = {TK_SLOT_QUERY, TK_SLOT_KEY, TK_SLOT_VALUE};
    const tk_module_name joined = inner(e, "attn_qkv", "attn.Wqkv");
    const int *widths = e->b->widths;
    tk_tensor_rows rows = {.total = widths[TK_SLOT_QUERY] + widths[TK_SLOT_KEY] + widths[TK_SLOT_VALUE]};
    for (size_t i = 0; i < TK_COUNT(slots); i++, rows.first += rows.count) {
        rows.count = widths[slots[i]];
        if (tk_bind_peek(&e->b->binder, joined.text, "weight"))
            project_rows(e, names[i].gguf, slots[i], TK_SLOT_RESIDUAL, joined, rows);
        else
            project(e, slots[i], TK_SLOT_RESIDUAL, names[i].gguf, names[i].folder);
    }
}

static void layer(const encoder *e)
{
    tk_builder *b = e->b;
    project_qkv(e);
    tk_build_attention(b, e->is_nomic ? 0 : TK_NO_ROPE);
    project(e, TK_SLOT_BRANCH, TK_SLOT_ATTENDED, "attn_output", e->names->attention_output);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
    normalize(b, "attn_output_norm", inner(e, "attn_output_norm", e->names->attention_norm));

    if (e->is_nomic) {
        project(e, TK_SLOT_GATE, TK_SLOT_RESIDUAL, "ffn_gate", "mlp.fc12");
        project(e, TK_SLOT_UP, TK_SLOT_RESIDUAL, "ffn_up", e->names->ffn_up);
        tk_build_binary(b, TK_OP_SWIGLU, "ffn_glu", TK_SLOT_GATE, TK_SLOT_UP);
    } else {
        project(e, TK_SLOT_GATE, TK_SLOT_RESIDUAL, "ffn_up", e->names->ffn_up);
        tk_build_append(b, tk_build_op(b, TK_OP_GELU, "ffn_gelu", TK_SLOT_GATE, TK_SLOT_GATE));
    }
    project(e, TK_SLOT_BRANCH, TK_SLOT_GATE, "ffn_down", e->names->ffn_down);
    tk_build_add(b, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
    normalize(b, "layer_output_norm", inner(e, "layer_output_norm", e->names->ffn_norm));
}

static void embed(const encoder *e)
{
    tk_builder *b = e->b;
    tk_model *model = b->model;
    tk_op op = tk_build_op(b, TK_OP_EMBED, "token_embd", TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL);
    const tk_module_name words = outer(e, "token_embd", "embeddings.word_embeddings");
    op.matrix = tk_build_add_matrix(
        b, tk_bind_matrix(&b->binder, words.text, model->width, tk_all_rows(model->n_vocab), false));
    tk_build_append(b, op);

    const tk_module_name segments = outer(e, "token_types", "embeddings.token_type_embeddings");
    const tk_tensor *stored = tk_bind_peek(&b->binder, segments.text, "weight");
    model->segments.count = stored ? (int)TK_MAX(TK_MIN(stored->dims[1], MAX_SEGMENTS), 1) : 1;
    model->segments.rows = tk_bind_floats(&b->binder, segments.text, model->width, tk_all_rows(model->segments.count));
    if (!e->is_nomic) {
        const tk_tensor_rows rows = {e->first_position, model->trained_context, b->parameters.context};
        model->positions.count = rows.count;
        model->positions.rows = tk_bind_floats(
            &b->binder, outer(e, "position_embd", "embeddings.position_embeddings").text, model->width, rows);
    }
    normalize(b, "token_embd_norm", outer(e, "token_embd_norm", e->names->embedding_norm));
}

static void add_folder_head(const encoder *e)
{
    tk_builder *b = e->b;
    const tk_module_name pooler = outer(e, NULL, "pooler.dense");
    if (tk_bind_peek(&b->binder, "classifier.out_proj", "weight"))
        tk_build_classifier(b, TK_POOLER_FIRST, "classifier.dense", "classifier.out_proj");
    else if (tk_bind_peek(&b->binder, "classifier", "weight"))
        tk_build_classifier(b, TK_POOLER_FIRST, pooler.text, "classifier");
    /* These served in training alone. */
    tk_bind_ignore(&b->binder, pooler.text);
    tk_bind_ignore(&b->binder, outer(e, NULL, "embeddings.position_ids").text);
    tk_bind_ignore(&b->binder, "cls.");
    tk_bind_ignore(&b->binder, "lm_head.");
}

static void require_word(const tk_settings *settings, const char *key, const char *wanted)
{
    if (!settings->gguf && strcmp(tk_settings_word(settings, key, wanted).text, wanted) != 0)
        tk_settings_refuse(settings, key, TK_UNSUPPORTED, "only %s is supported here", wanted);
}

static void refuse_if_on(const tk_settings *settings, const char *key)
{
    if (tk_settings_is_on(settings, key)) tk_settings_refuse(settings, key, TK_UNSUPPORTED, "this is not supported");
}

static void build(const encoder *e)
{
    tk_builder *b = e->b;
    tk_model *model = b->model;
    if (!b->settings.gguf)
        b->body = tk_bind_find_prefix(&b->binder, "embeddings.word_embeddings.weight") ? b->binder.prefix : "";
    model->attends_both_ways = true;
    model->trained_context = b->parameters.context - e->first_position;
    embed(e);
    for (int i = 0; i < model->n_layers && b->settings.first->status == TK_OK; i++) {
        tk_build_begin_layer(b, i);
        layer(e);
    }
    if (b->settings.first->status != TK_OK) return;
    model->ops[model->n_ops - 1].gives_hidden = true;
    if (!b->settings.gguf) add_folder_head(e);
    tk_build_pooler(b);
}

static bool begin_bert(tk_builder *b)
{
    require_word(&b->settings, "hidden_act", "gelu");
    require_word(&b->settings, "position_embedding_type", "absolute");
    refuse_if_on(&b->settings, "is_decoder");
    return tk_build_begin(b, (tk_hyperparameters){.context = 512, .norm_epsilon = 1e-12, .is_bert = true});
}

void tk_bert_build(tk_builder *b)
{
    if (begin_bert(b)) build(&(encoder){.b = b, .names = &bert_names});
}

/* Positions start after the padding token's id. Converters cut off the rows before that, and call the model "bert". */
void tk_roberta_build(tk_builder *b)
{
    if (!begin_bert(b)) return;
    const int padding = tk_settings_int(&b->settings, "pad_token_id", 1, 0, TK_MAX_CONTEXT);
    if (padding + 1 < b->parameters.context)
        build(&(encoder){b, &bert_names, .first_position = padding + 1});
    else
        tk_settings_refuse(&b->settings, "max_position_embeddings", TK_INVALID, "want more than %d", padding + 1);
}

/* Nomic's own config.json has GPT-2's names for what transformers' has BERT's. */
void tk_nomic_bert_build(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    static const char *const variants[] = {"moe_every_n_layers",     "prenorm",        "causal",
                                           "rotary_emb_interleaved", "parallel_block", "use_rms_norm"};
    for (size_t i = 0; i < TK_COUNT(variants); i++) refuse_if_on(settings, variants[i]);
    require_word(settings, "activation_function", "swiglu");
    require_word(settings, "hidden_act", "silu");
    if (tk_settings_positive(settings, "rotary_emb_fraction", 1) != 1)
        tk_settings_refuse(settings, "rotary_emb_fraction", TK_UNSUPPORTED, "this architecture rotates whole heads");
    const tk_hyperparameters defaults = {
        .n_layers = tk_settings_int(settings, "n_layer", 12, 1, TK_MAX_LAYERS),
        .width = tk_settings_int(settings, "n_embd", 768, 1, TK_MAX_WIDTH),
        .ffn_width = tk_settings_int(settings, "n_inner", 3072, 1, TK_MAX_WIDTH),
        .n_heads = tk_settings_int(settings, "n_head", 12, 1, TK_MAX_HEADS),
        .context = tk_settings_int(settings, "max_trained_positions", 2048, 1, TK_MAX_CONTEXT),
        .norm_epsilon = tk_settings_positive(settings, "layer_norm_epsilon", 1e-12),
        .is_bert = true};
    if (!tk_build_begin(b, defaults)) return;
    tk_rope_add(b, (tk_rope_options){.theta = tk_settings_positive(settings, "rotary_emb_base", 1000)});
    build(&(encoder){b, &nomic_names, .is_nomic = true});
}
