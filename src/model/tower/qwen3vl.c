/* The tower of Qwen3-VL and Qwen3.5: an image at its own size, with RoPE over rows and columns. */
#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "model/builder/images.h"
#include "model/tower/blocks.h"

/* About a megapixel. The models take sixteen times as many, but a tower's attention grows with the square of this. */
enum { USUAL_MAX_TOKENS = 1024, USUAL_MIN_PIXELS = 65536 };

/* These are otherwise for recurrent layers. */
static const tk_slot kept_slots[TK_MAX_DEEPSTACK] = {TK_SLOT_DELTA_INPUT, TK_SLOT_RECALLED, TK_SLOT_RECALL_GATE};

static int read_tokens(const tk_tower_builder *t, const char *edge_key, const char *pixels_key, int fallback)
{
    const tk_settings size = t->processor.gguf ? t->processor : tk_settings_within(&t->processor, "size");
    const int side = t->tower->rules.patch * t->tower->rules.block;
    const int pixels = tk_settings_int(&size, tk_settings_either(&size, edge_key, pixels_key), fallback, 1, INT32_MAX);
    return TK_MAX(TK_MIN(pixels / (side * side), USUAL_MAX_TOKENS), 1);
}

static void read_rules(tk_tower_builder *t)
{
    const tk_settings *settings = &t->b.settings;
    tk_layout_rules *rules = &t->tower->rules;
    rules->fit = TK_FIT_ROUNDED;
    rules->filter = TK_FILTER_BICUBIC;
    rules->block = tk_settings_int(settings, "spatial_merge_size", 2, 1, TK_MAX_BLOCK_SIDE);
    rules->max_tokens = read_tokens(t, "longest_edge", "image_max_pixels", INT32_MAX);
    rules->min_tokens = read_tokens(t, "shortest_edge", "image_min_pixels", USUAL_MIN_PIXELS);
    rules->min_tokens = TK_MIN(rules->min_tokens, rules->max_tokens);
    t->tower->n_frames = tk_settings_int(settings, "temporal_patch_size", 2, 1, 8);
    t->tower->spelling = (tk_image_spelling){.before = "<|vision_start|>", .after = "<|vision_end|>"};
    tk_tower_read_normalization(t);
}

/* An mmproj names a deepstack merger by its layer, and the others by its place among the mergers. */
static tk_tower_module deepstack_part(const tk_tower_builder *t, int index, int layer, const char *label,
                                      const char *clip_name, const char *name)
{
    char names[128];
    snprintf(names, sizeof names, "deepstack.%d.%s|deepstack_merger.%d.%s|deepstack_merger_list.%d.%s", layer,
             clip_name, index, name, index, name);
    return tk_tower_outer(t, label, names);
}

static bool feeds_deepstack(const tk_tower_builder *t, int layer)
{
    int layers[TK_MAX_DEEPSTACK];
    const int count = tk_read_short_list(&t->b.settings, "deepstack_visual_indexes", layers, TK_MAX_DEEPSTACK);
    for (int i = 0; i < count; i++)
        if (layers[i] == layer) return true;
    return !count && tk_tower_weight(t, deepstack_part(t, -1, layer, "deepstack_fc1", "fc1", "linear_fc1"));
}

static void merge(tk_tower_builder *t, tk_slot out, tk_tower_module up, tk_tower_module down)
{
    tk_builder *b = &t->b;
    b->widths[TK_SLOT_GATE] = b->widths[TK_SLOT_JOINED];
    b->widths[out] = t->text_width;
    tk_tower_project(t, TK_SLOT_GATE, TK_SLOT_JOINED, up);
    tk_build_append(b, tk_build_op(b, TK_OP_GELU, "merger_gelu", TK_SLOT_GATE, TK_SLOT_GATE));
    tk_tower_project(t, out, TK_SLOT_GATE, down);
}

static void append_deepstack(tk_tower_builder *t, int index, int layer)
{
    tk_builder *b = &t->b;
    tk_tower_join(t, kept_slots[index]);
    tk_tower_layer_norm(t, TK_SLOT_JOINED, TK_SLOT_JOINED,
                        deepstack_part(t, index, layer, "deepstack_norm", "norm", "norm"));
    merge(t, TK_SLOT_BRANCH, deepstack_part(t, index, layer, "deepstack_fc1", "fc1", "linear_fc1"),
          deepstack_part(t, index, layer, "deepstack_fc2", "fc2", "linear_fc2"));
    tk_op op = tk_op_make(b->widths, TK_OP_APPEND, "append", TK_SLOT_IMAGE_ROWS, TK_SLOT_IMAGE_ROWS, TK_SLOT_BRANCH);
    b->widths[TK_SLOT_IMAGE_ROWS] = op.out_width += op.other_width;
    tk_build_append(b, op);
}

static void embed(tk_tower_builder *t)
{
    const tk_tower_module positions = tk_tower_outer(t, "position_embd", "pos_embed");
    const tk_tensor *table = tk_tower_weight(t, positions);
    const int side = (int)sqrt(table ? (double)TK_MIN(table->dims[1], 1 << 16) : 2304);
    tk_tower_embed(t, tk_tower_outer(t, "patch_embd", "patch_embed|patch_embed.proj"), positions,
                   TK_MAX(side * side, 1), 1);
}

void tk_qwen3vl_tower_build(tk_tower_builder *t)
{
    tk_builder *b = &t->b;
    if (!tk_tower_begin(t, (tk_tower_defaults){"patch_embed.proj.weight", "blocks", .n_layers = 27, .width = 1152,
                                               .n_heads = 16, .ffn_width = 4304, .patch = 16}))
        return;
    read_rules(t);
    tk_tower_add_rope(t, 1e4, false);
    embed(t);

    int kept_layers[TK_MAX_DEEPSTACK], n_kept = 0;
    for (int i = 0; i < b->model->n_layers && !tk_tower_failed(t); i++) {
        tk_tower_plain_layer(t, i);
        if (!feeds_deepstack(t, i)) continue;
        if (n_kept == TK_MAX_DEEPSTACK) {
            TK_FAIL_FIRST(b->settings.first, TK_UNSUPPORTED, "want at most %d deepstack layers", TK_MAX_DEEPSTACK);
            return;
        }
        b->widths[kept_slots[n_kept]] = b->parameters.width;
        tk_build_append(b, tk_build_op(b, TK_OP_CLAMP, "keep", kept_slots[n_kept], TK_SLOT_RESIDUAL));
        kept_layers[n_kept++] = i;
    }
    tk_tower_layer_norm(t, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, tk_tower_outer(t, "post_ln", "merger.norm"));
    tk_tower_join(t, TK_SLOT_NORMED);
    merge(t, TK_SLOT_IMAGE_ROWS, tk_tower_anywhere(t, "mm.0", "merger.linear_fc1"),
          tk_tower_anywhere(t, "mm.2", "merger.linear_fc2"));
    for (int i = 0; i < n_kept; i++) append_deepstack(t, i, kept_layers[i]);
    t->tower->n_parts += n_kept;
}
