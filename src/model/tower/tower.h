/* An image tower: a model that turns a tile's patches into rows for a language model.
 *
 * It is a list of operations like any other model, which attends both ways. It has no vocabulary. Each patch comes as a
 * given row (tk_image_tile): its pixels, then its position's embedding. The patches of one token follow each other, and
 * the hidden row of that token is the result. The model's `width` is that of these rows. With deepstack, such a row has
 * further parts after the token's embedding, which the language model adds after its first layers.
 *
 * This struct is what the host must know besides: how to cut an image, and how to spell it in a prompt. */
#ifndef TK_TOWER_H
#define TK_TOWER_H

#include "image/layout.h"
#include "model/image_tile.h"
#include "model/model.h"

typedef enum {
    TK_POSITIONS_ON_GRID, /* a square table, which is stretched over the tile */
    TK_POSITIONS_BY_AXIS, /* a table for columns and then one for rows, whose embeddings are added */
} tk_position_kind;

typedef struct {
    const char *before, *after; /* the image's tokens; a grid's tiles have more between them */
    bool trims_text;            /* the chat template strips the text on either side */
    bool drops_space;           /* it leaves out its own space before an image that starts a message */
} tk_image_spelling;

typedef struct tk_tower {
    tk_layout_rules rules;
    tk_image_spelling spelling;
    const char *text_architectures; /* the names of those that it goes with */
    tk_tile_mask mask;              /* of its tokens in the language model */
    int n_parts;                    /* in a row, each of the language model's width */

    /* A patch's pixels are in [channel][frame][row][column] order, or with the channel last. */
    int n_frames;
    bool is_channel_last;
    float mean[3], deviation[3];
    int pixel_floats;

    tk_position_kind position_kind;
    tk_matrix positions; /* of the tower's inner width */
} tk_tower;

/* Whether the file is an mmproj, or is a multimodal model that has its tower. It may be one that troika cannot run. */
bool tk_tower_is_in(const tk_model_file *model_file);

bool tk_tower_is_supported(const char *projector_type);

/* As tk_model_create(), for that tower. The result has `tower` set. */
tk_status tk_tower_create(const tk_model_file *model_file, tk_model **out, tk_error *err);

static inline int tk_tower_patches_in_token(const tk_tower *tower)
{
    return tower->rules.block * tower->rules.block;
}

#endif
