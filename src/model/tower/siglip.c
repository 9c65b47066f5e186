/* The SigLIP tower, with SmolVLM's projector or Gemma 3's. */
#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "model/tower/blocks.h"

static bool begin(tk_tower_builder *t, tk_tower_defaults defaults)
{
    defaults.patch_weight = "embeddings.patch_embedding.weight";
    defaults.layers = "encoder.layers";
    if (!tk_tower_begin(t, defaults)) return false;
    t->tower->rules.side = tk_settings_int(&t->b.settings, "image_size", 224, t->tower->rules.patch, TK_MAX_TILE_SIDE);
    tk_tower_read_normalization(t);
    return !tk_tower_failed(t);
}

/* Leaves each patch's row in NORMED. */
static void encode(tk_tower_builder *t)
{
    const tk_layout_rules *rules = &t->tower->rules;
    const int n_across = rules->side / rules->patch;
    if (n_across % rules->block)
        TK_FAIL_FIRST(t->b.settings.first, TK_INVALID, "a tile is %d patches wide: want whole tokens of %d", n_across,
                      rules->block);
    tk_tower_embed(t, tk_tower_outer(t, "patch_embd", "patch_embedding|embeddings.patch_embedding"),
                   tk_tower_outer(t, "position_embd", "position_embedding|embeddings.position_embedding"),
                   n_across * n_across, 1);
    for (int i = 0; i < t->b.model->n_layers && !tk_tower_failed(t); i++) tk_tower_plain_layer(t, i);
    tk_tower_layer_norm(t, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, tk_tower_outer(t, "post_ln", "post_layernorm"));
}

static int read_longest_edge(const tk_tower_builder *t)
{
    const int side = t->tower->rules.side, most = TK_MAX_TILE_SIDE;
    const tk_settings size = t->processor.gguf ? t->processor : tk_settings_within(&t->processor, "size");
    if (!tk_settings_flag(&t->processor, "do_image_splitting", true)) return side;
    return tk_settings_int(&size, tk_settings_key(&size, "preproc_image_size", "longest_edge"), TK_MIN(4 * side, most),
                           1, TK_MIN(16 * side, most));
}

void tk_idefics3_tower_build(tk_tower_builder *t)
{
    if (!begin(t, (tk_tower_defaults){.n_layers = 12, .width = 1152, .n_heads = 16, .ffn_width = 3072, .patch = 32}))
        return;
    const tk_settings *settings = t->b.settings.gguf ? &t->b.settings : &t->b.outer;
    tk_layout_rules *rules = &t->tower->rules;
    rules->fit = TK_FIT_GRID;
    rules->filter = TK_FILTER_LANCZOS;
    rules->longest_edge = read_longest_edge(t);
    rules->block = tk_settings_int(settings, tk_settings_key(settings, "projector.scale_factor", "scale_factor"), 2, 1,
                                   TK_MAX_BLOCK_SIDE);
    t->tower->spelling =
        (tk_image_spelling){"<fake_token_around_image><global-img>", "<fake_token_around_image>", .drops_space = true};
    encode(t);
    tk_tower_join(t, TK_SLOT_NORMED);
    tk_tower_project(t, TK_SLOT_IMAGE_ROWS, TK_SLOT_JOINED,
                     tk_tower_anywhere(t, "mm.model.fc", "connector.modality_projection.proj"));
}

/* Ollama's files and folders give the number of tokens, and an mmproj the side of one. */
static int read_gemma3_block(const tk_tower_builder *t)
{
    const tk_settings *outer = &t->b.outer;
    const char *key = tk_settings_key(outer, "gemma3.mm.tokens_per_image", "mm_tokens_per_image");
    if (outer->gguf && !tk_settings_has(outer, key))
        return tk_settings_int(&t->b.settings, "projector.scale_factor", 4, 1, TK_MAX_BLOCK_SIDE);
    const int n_across = t->tower->rules.side / t->tower->rules.patch;
    const int block = n_across / (int)sqrt(tk_settings_int(outer, key, 256, 1, n_across * n_across));
    return TK_MAX(TK_MIN(block, TK_MAX_BLOCK_SIDE), 1);
}

/* This one matrix is stored with an output's weights down a column. */
static void project_by_columns(tk_tower_builder *t, tk_tower_module module)
{
    tk_builder *b = &t->b;
    const tk_tensor *weight = tk_tower_weight(t, module);
    tk_op op = tk_build_op(b, TK_OP_MATMUL, module.label, TK_SLOT_IMAGE_ROWS, TK_SLOT_JOINED);
    tk_matrix matrix =
        tk_bind_stack(&b->binder, weight ? weight->name : module.text, op.out_width, tk_all_rows(op.in_width), 1);
    if (!tk_type_is_float(matrix.type))
        TK_FAIL_FIRST(b->settings.first, TK_UNSUPPORTED, "tensor %s is quantised: want floats", module.text);
    matrix.k = op.in_width;
    matrix.n = op.out_width;
    matrix.storage = TK_STORED_AS_COLUMNS;
    op.matrix = tk_build_add_matrix(b, matrix);
    tk_build_append(b, op);
}

void tk_gemma3_tower_build(tk_tower_builder *t)
{
    if (!begin(t, (tk_tower_defaults){.n_layers = 12, .width = 768, .n_heads = 12, .ffn_width = 3072, .patch = 16}))
        return;
    tk_builder *b = &t->b;
    t->tower->rules.block = read_gemma3_block(t);
    t->tower->spelling = (tk_image_spelling){"\n\n<start_of_image>", "<end_of_image>\n\n", .trims_text = true};
    t->tower->mask = TK_TILE_OPEN;
    encode(t);
    tk_tower_average(t, TK_SLOT_NORMED, NULL);

    const tk_tower_module norm = tk_tower_anywhere(t, "mm.soft_emb_norm", "mm_soft_emb_norm");
    const tk_tensor *gains = tk_tower_weight(t, norm);
    b->parameters.norms_less_one = !b->settings.gguf;
    tk_build_scaled_norm(b, tk_build_op(b, TK_OP_NORM, norm.label, TK_SLOT_JOINED, TK_SLOT_JOINED),
                         gains ? gains->name : norm.text, b->parameters.width, 1);
    project_by_columns(t,
                       tk_tower_anywhere(t, "mm.input_projection", "mm_input_projection|mm_input_projection_weight"));
}
