/* The size that an image is brought to for a tower, and the tiles that it is then cut into.
 *
 * A tile goes through the tower in one piece. It is made of square patches, and a square block of patches becomes one
 * token. The rules are those of the models' own image processors, down to their rounding. */
#ifndef TK_IMAGE_LAYOUT_H
#define TK_IMAGE_LAYOUT_H

#include "image/image.h"

typedef enum {
    TK_FIT_SQUARE,  /* stretched to one tile of `side` */
    TK_FIT_GRID,    /* scaled to `longest_edge` and stretched to whole tiles of `side`; an overview tile follows them */
    TK_FIT_ROUNDED, /* one tile: rounded to whole tokens, and scaled only to keep within the two counts */
    TK_FIT_BUDGET,  /* one tile: scaled up or down to just within `max_tokens` */
} tk_fit;

typedef struct {
    tk_fit fit;
    tk_filter filter;
    int patch; /* its side, in pixels */
    int block; /* the side of a token, in patches */
    int side, longest_edge;
    int min_tokens, max_tokens; /* of an image */
} tk_layout_rules;

typedef struct {
    tk_size scaled; /* what the image is first resized to */
    tk_size tile;   /* of every tile, in pixels */
    tk_size grid;   /* in tiles, without the overview */
    tk_size tokens; /* of every tile */
    int n_tiles;
} tk_layout;

tk_layout tk_layout_choose(const tk_layout_rules *rules, tk_size size);

/* The most tokens that any tile can have. */
int tk_layout_most_tokens(const tk_layout_rules *rules);

/* Lowers the rules so that an image has at most so many tokens, as far as the tower allows. Rules that have
 * `max_tokens` take it as it is. */
void tk_layout_limit(tk_layout_rules *rules, int max_tokens);

/* An image that is ready to be cut. Start from {0}. */
typedef struct {
    tk_image whole, overview;
} tk_sheet;

/* Takes over the image, after a failure too. */
tk_status tk_sheet_make(tk_image *image, const tk_layout *layout, tk_filter filter, tk_sheet *out, tk_error *err);
void tk_sheet_free(tk_sheet *sheet);

/* The first pixel of a tile, and the distance between its rows. */
const uint8_t *tk_sheet_tile(const tk_sheet *sheet, const tk_layout *layout, int index, size_t *row_bytes);

#endif
