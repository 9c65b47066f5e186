/* Makes a tower's input from a tile: for each patch, its pixels as floats and then its position's embedding. */
#ifndef TK_PATCHES_H
#define TK_PATCHES_H

#include "model/tower/tower.h"

/* Reads into model->positions as much of the tower's table as tiles of up to `most_tokens` need. */
tk_status tk_patches_load_positions(tk_model *model, int most_tokens, tk_error *err);

static inline int tk_patch_floats(const tk_tower *tower)
{
    return tower->pixel_floats + tower->positions.k;
}

/* Fills the tile's rows. The tile says which patch each is for. */
void tk_patches_fill(const tk_model *model, const uint8_t *pixels, size_t row_bytes, const tk_image_tile *tile);

#endif
