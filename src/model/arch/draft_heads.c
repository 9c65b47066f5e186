#include "model/arch/draft_heads.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/util.h"

static const tk_slot wide = TK_SLOT_SECOND_BRANCH; /* holds rows that have the other model's width, or twice that */

static tk_op op_on_wide(const tk_builder *b, tk_op_kind kind, const char *name, int width)
{
    tk_op op = tk_build_op(b, kind, name, wide, wide);
    op.in_width = op.other_width = op.out_width = width;
    return op;
}

static void append_matmul(tk_builder *b, tk_op op, const char *module)
{
    op.matrix =
        tk_build_add_matrix(b, tk_bind_matrix(&b->binder, module, op.in_width, tk_all_rows(op.out_width), false));
    tk_build_append(b, op);
}

/* There is no table of embeddings. The first matrix, which projects the input, gives the width of a row. */
static void take_input(tk_builder *b)
{
    tk_op op = op_on_wide(b, TK_OP_EMBED, "input", 2 * b->model->width);
    op.matrix = 0;
    tk_build_append(b, op);
}

static void project_input(tk_builder *b, const char *module)
{
    tk_op op = tk_build_op(b, TK_OP_MATMUL, "input_projection", TK_SLOT_RESIDUAL, wide);
    op.in_width = op.other_width = 2 * b->model->width;
    append_matmul(b, op, module);
}

/* ---- Qwen3.5's MTP layer */

/* Ollama's earlier files keep a folder's names for the layer's own parts, and its norms as w - 1. */
static bool is_ollamas(const tk_builder *b)
{
    return b->settings.gguf && !b->binder.spare_layers.count && tk_bind_peek(&b->binder, "mtp.fc", "weight");
}

static tk_module_name mtp_module(const tk_builder *b, const char *gguf, const char *folder)
{
    if (is_ollamas(b)) {
        tk_module_name name;
        snprintf(name.text, sizeof name.text, "mtp.%s", folder);
        return name;
    }
    return (b->settings.gguf ? tk_build_module : tk_build_outer_module)(b, (tk_weight_name){gguf, folder});
}

static void norm_both_halves(tk_builder *b)
{
    const int width = b->model->width;
    const tk_module_name halves[] = {mtp_module(b, "nextn.enorm", "pre_fc_norm_embedding"),
                                     mtp_module(b, "nextn.hnorm", "pre_fc_norm_hidden")};
    float *gains = tk_calloc(2 * (size_t)width, sizeof *gains);
    if (!gains) TK_FAIL_FIRST_MEMORY(b->settings.first);
    for (int half = 0; gains && half < 2; half++) {
        float *stored = tk_bind_vector(&b->binder, halves[half].text, "weight", tk_all_rows(width));
        for (int i = 0; stored && i < width; i++) gains[half * width + i] = stored[i] + b->parameters.norms_less_one;
        tk_free(stored);
    }
    tk_op op = op_on_wide(b, TK_OP_NORM, "input_norm", 2 * width);
    op.vector = gains;
    op.vector_floats = 2 * width;
    op.norm_width = width;
    tk_build_append(b, op);
}

void tk_build_mtp_layer(tk_builder *b, void (*layer)(tk_builder *))
{
    tk_model *model = b->model;
    tk_binder *binder = &b->binder;
    char stored[32]; /* a GGUF numbers it after the model's own layers */
    snprintf(stored, sizeof stored, "blk.%d.", model->n_layers);
    binder->respellings[binder->n_respellings].usual = "blk.0.";
    binder->respellings[binder->n_respellings++].stored = is_ollamas(b) ? "mtp.layers.0." : stored;
    b->parameters.norms_less_one |= is_ollamas(b);
    if (!b->settings.gguf) b->body = "mtp.";

    int attending = model->n_layers - 1;
    while (model->layers[attending].state == TK_STATE_RECURRENT) attending--;
    model->layers[0] = model->layers[attending];
    model->n_layers = 1;
    model->recurrent = (tk_recurrent_shape){0};

    take_input(b);
    norm_both_halves(b);
    project_input(b, mtp_module(b, "nextn.eh_proj", "fc").text);
    tk_build_begin_layer(b, 0);
    layer(b);
    tk_op norm = tk_build_op(b, TK_OP_NORM, "output_norm", TK_SLOT_NORMED, TK_SLOT_RESIDUAL);
    norm.gives_hidden = true;
    tk_build_scaled_norm(b, norm, mtp_module(b, "nextn.shared_head_norm.weight", "norm.weight").text, model->width, 1);
    binder->n_respellings--;
    tk_bind_ignore(binder, ""); /* the rest is the model's own */
}

/* ---- Gemma 4's assistant */

void tk_build_assistant(tk_builder *b, void (*layer)(tk_builder *))
{
    tk_model *model = b->model;
    const tk_settings *settings = b->settings.gguf ? &b->settings : &b->outer;
    model->width = tk_settings_int(settings, tk_settings_key(settings, "embedding_length_out", "backbone_hidden_size"),
                                   TK_REQUIRED, 1, TK_MAX_WIDTH);
    model->role = TK_ROLE_ASSISTANT;
    if (b->widths[TK_SLOT_LAYER_INPUTS] || model->experts.count)
        TK_FAIL_FIRST(settings->first, TK_UNSUPPORTED, "an assistant may have no experts or per-layer embeddings");

    take_input(b);
    project_input(b, tk_settings_key(settings, "nextn.pre_projection", "pre_projection"));
    for (int i = 0; i < model->n_layers; i++) model->layers[i].state = TK_STATE_SHARED;
    for (int i = 0; i < model->n_layers && settings->first->status == TK_OK; i++) {
        tk_build_begin_layer(b, i);
        layer(b);
    }
    /* They have no earlier layer to share with. Their places are set once the model that they assist is known. */
    for (int i = 0; i < model->n_layers; i++) model->layers[i].state = TK_STATE_FULL;

    tk_build_scaled_norm(b, tk_build_op(b, TK_OP_NORM, "output_norm", TK_SLOT_NORMED, TK_SLOT_RESIDUAL),
                         tk_build_outer_module(b, (tk_weight_name){"output_norm.weight", "norm.weight"}).text,
                         b->parameters.width, 1);
    tk_op widen = tk_build_op(b, TK_OP_MATMUL, "output_projection", wide, TK_SLOT_NORMED);
    widen.out_width = model->width;
    append_matmul(b, widen, tk_settings_key(settings, "nextn.post_projection", "post_projection"));
    tk_op give = op_on_wide(b, TK_OP_SCALE, "hidden", model->width); /* a matmul cannot give hidden rows */
    give.gives_hidden = true;
    tk_build_append(b, give);

    const tk_module_name embedding = tk_build_embedding_module(b);
    append_matmul(b, tk_build_op(b, TK_OP_MATMUL, "output", TK_SLOT_LOGITS, TK_SLOT_NORMED),
                  tk_bind_peek(&b->binder, b->head, "weight") ? b->head : embedding.text);
    tk_bind_ignore(&b->binder, embedding.text);
    tk_bind_ignore(&b->binder, "masked_emb"); /* clusters of tokens, for which a shortlist stands in */
}
