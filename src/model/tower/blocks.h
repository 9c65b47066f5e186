/* What the towers are written with.
 *
 * A tower comes as llama.cpp's mmproj, within one of Ollama's GGUFs, or within a folder, and each names its weights in
 * its own way. So a weight is asked for by all of its names, such as "ln1|layer_norm1", and the file decides. The first
 * name also labels the operation in traces. */
#ifndef TK_TOWER_BLOCKS_H
#define TK_TOWER_BLOCKS_H

#include "model/builder/builder.h"
#include "model/tower/tower.h"

/* A tower has no use for these slots' first meanings. */
#define TK_SLOT_PIXELS TK_SLOT_LAYER_INPUTS
#define TK_SLOT_CLAMPED TK_SLOT_LAYER_INPUT
#define TK_SLOT_JOINED TK_SLOT_QUERY_AND_GATE
#define TK_SLOT_IMAGE_ROWS TK_SLOT_SECOND_BRANCH

enum { TK_MAX_PATCH_SIDE = 64, TK_MAX_BLOCK_SIDE = 16, TK_MAX_TILE_SIDE = 4096 };

typedef struct {
    tk_builder b;          /* its settings are the tower's own */
    tk_settings processor; /* a folder's image processor; in a GGUF, the tower's settings again */
    tk_tower *tower;
    int text_width;
    char root[96];      /* what the tower's tensors start with */
    const char *layers; /* what comes between that and a layer's number */
} tk_tower_builder;

typedef struct {
    const char *patch_weight;                       /* in a folder: the end of its name, which gives the root */
    const char *layers;                             /* in a folder */
    int n_layers, width, n_heads, ffn_width, patch; /* config.json's defaults */
} tk_tower_defaults;

/* Reads the sizes that all towers have. False after a failure. */
bool tk_tower_begin(tk_tower_builder *t, tk_tower_defaults defaults);
bool tk_tower_failed(const tk_tower_builder *t);
void tk_tower_read_normalization(tk_tower_builder *t);

typedef struct {
    const char *label; /* static */
    char text[160];
} tk_tower_module;

/* These look within the present layer, under the root, and at the end of any tensor's name. */
tk_tower_module tk_tower_inner(const tk_tower_builder *t, const char *label, const char *other_names);
tk_tower_module tk_tower_outer(const tk_tower_builder *t, const char *label, const char *other_names);
tk_tower_module tk_tower_anywhere(const tk_tower_builder *t, const char *label, const char *other_names);

/* Its weight, which some files name without ".weight"; or NULL. */
const tk_tensor *tk_tower_weight(const tk_tower_builder *t, tk_tower_module module);

/* RESIDUAL = the given pixels x `patches`, plus the given position. `positions` has `n_tables` tables of `n_rows`. */
void tk_tower_embed(tk_tower_builder *t, tk_tower_module patches, tk_tower_module positions, int n_rows, int n_tables);

/* Half of each head's pairs turn with a patch's row, and half with its column. */
void tk_tower_add_rope(tk_tower_builder *t, double theta, bool is_column_first);

void tk_tower_layer_norm(tk_tower_builder *t, tk_slot out, tk_slot in, tk_tower_module module);

/* With the module's bias, if it has one. */
void tk_tower_project(tk_tower_builder *t, tk_slot out, tk_slot in, tk_tower_module module);

/* Rotates QUERY and KEY if the tower has a rope, and attends into ATTENDED. */
void tk_tower_attend(tk_tower_builder *t, double scale);

/* A SigLIP or Qwen layer: LayerNorms before attention and before a plain feed-forward block. */
void tk_tower_plain_layer(tk_tower_builder *t, int index);

/* JOINED = the rows of each token's patches, side by side. From here on there is a row for each token. */
void tk_tower_join(tk_tower_builder *t, tk_slot in);

/* The same for their mean. It takes over the vector, which is as for TK_OP_AVERAGE. */
void tk_tower_average(tk_tower_builder *t, tk_slot in, float *vector);

/* The towers. Each leaves its result in IMAGE_ROWS. */
void tk_idefics3_tower_build(tk_tower_builder *t);
void tk_gemma3_tower_build(tk_tower_builder *t);
void tk_qwen3vl_tower_build(tk_tower_builder *t);
void tk_gemma4_tower_build(tk_tower_builder *t);

#endif
