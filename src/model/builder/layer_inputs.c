#include "model/builder/layer_inputs.h"

#include <math.h>

void tk_layer_inputs_read(tk_builder *b)
{
    const tk_settings *settings = &b->settings;
    const int n_layers = b->model->n_layers;
    const char *key = tk_settings_key(settings, "embedding_length_per_layer_input", "hidden_size_per_layer_input");
    const int fallback = settings->gguf || tk_settings_is_null(settings, key) ? 0 : 256;
    const int width = tk_settings_int(settings, key, fallback, 0, TK_MAX_WIDTH / n_layers);
    b->widths[TK_SLOT_LAYER_INPUT] = b->widths[TK_SLOT_LAYER_GATE] = width;
    b->widths[TK_SLOT_LAYER_INPUTS] = width * n_layers;
}

void tk_build_layer_inputs(tk_builder *b)
{
    const int width = b->parameters.width, each = b->widths[TK_SLOT_LAYER_INPUT];
    const tk_slot all = TK_SLOT_LAYER_INPUTS;
    const tk_weight_name projection = {"per_layer_model_proj", "per_layer_model_projection"};
    const tk_weight_name norm = {"per_layer_proj_norm.weight", "per_layer_projection_norm.weight"};
    const tk_weight_name table = {"per_layer_token_embd", "embed_tokens_per_layer"};

    tk_op op = tk_build_op(b, TK_OP_MATMUL, projection.gguf, all, TK_SLOT_RESIDUAL);
    op.matrix = tk_build_add_matrix(b, tk_bind_matrix(&b->binder, tk_build_outer_module(b, projection).text, width,
                                                      tk_all_rows(op.out_width), false));
    tk_build_append(b, op);
    tk_build_scale(b, "per_layer_scale", all, 1 / sqrt(width));

    /* The sum of the two is divided by the root of 2. */
    tk_build_scaled_norm(b, tk_build_op(b, TK_OP_NORM, "per_layer_proj_norm", all, all),
                         tk_build_outer_module(b, norm).text, each, M_SQRT1_2);
    op = tk_build_op(b, TK_OP_ADD_EMBEDDING, table.gguf, all, all);
    op.matrix = tk_build_add_table(b, tk_build_outer_module(b, table).text, op.out_width);
    op.scale = (float)sqrt(each / 2.0);
    tk_build_append(b, op);
}

void tk_build_layer_input_block(tk_builder *b)
{
    tk_build_select(b, "select_layer_inputs", TK_SLOT_LAYER_INPUTS);
    tk_build_append(b, tk_build_op(b, TK_OP_LAYER_PART, "layer_input", TK_SLOT_LAYER_INPUT, TK_SLOT_LAYER_INPUTS));
    tk_build_matmul(b, TK_SLOT_LAYER_GATE, TK_SLOT_RESIDUAL, TK_WEIGHT_INPUT_GATE);
    tk_build_binary(b, TK_OP_GEGLU, "inp_glu", TK_SLOT_LAYER_GATE, TK_SLOT_LAYER_INPUT);
    tk_build_matmul(b, TK_SLOT_BRANCH, TK_SLOT_LAYER_GATE, TK_WEIGHT_INPUT_PROJECTION);
}
