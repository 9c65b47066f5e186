/* Tokens of a sequence whose rows are given: a tile of an image. For a language model, a tower has made the rows. For
 * the tower, they are the tile's patches. */
#ifndef TK_IMAGE_TILE_H
#define TK_IMAGE_TILE_H

#include <stdbool.h>
#include <stddef.h>

/* Whether a tile's tokens also see its later ones, in a sequence that is otherwise causal. */
typedef enum { TK_TILE_CAUSAL, TK_TILE_OPEN, TK_TILE_OPEN_IN_WINDOWS } tk_tile_mask;

typedef struct {
    int begin, end; /* cache indexes */
    float *rows;    /* one for each token. They may be NULL for a pass that does not reach the tile. */
    int width;      /* of a row: the embedding, then whatever TK_OP_ADD_GIVEN adds */
    bool is_exact;  /* the rows have the CPU's own bits */
    tk_tile_mask mask;

    /* RoPE. Without `columns`, the tokens count on from `position`. Otherwise all of them have that position, and a
     * place on a grid, which they fill by square blocks: so many to a row, and with sides of `block`. */
    int position, next_position; /* the second is that of the token after the tile */
    int columns, block;
} tk_image_tile;

/* Those of a sequence, in order. */
typedef struct {
    const tk_image_tile *items;
    int count;
} tk_image_tiles;

typedef struct {
    int row, column;
} tk_grid_place;

/* The last tile that begins at or before a cache index; or NULL. */
static inline const tk_image_tile *tk_tile_up_to(tk_image_tiles tiles, int index)
{
    int low = 0;
    for (int high = tiles.count; low < high;) {
        const int middle = (low + high) / 2;
        if (tiles.items[middle].begin <= index)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &tiles.items[low - 1] : NULL;
}

/* The tile that a cache index lies in; or NULL. */
static inline const tk_image_tile *tk_tile_at(tk_image_tiles tiles, int index)
{
    const tk_image_tile *tile = tk_tile_up_to(tiles, index);
    return tile && index < tile->end ? tile : NULL;
}

/* The tiles that have any of the cache indexes from `begin` to before `end`. */
static inline tk_image_tiles tk_tiles_within(tk_image_tiles tiles, int begin, int end)
{
    const tk_image_tile *first = tk_tile_up_to(tiles, begin), *last = tk_tile_up_to(tiles, end - 1);
    if (!last || begin >= end) return (tk_image_tiles){0};
    first = !first ? tiles.items : first + (first->end <= begin);
    return (tk_image_tiles){first, (int)(last + 1 - first)};
}

static inline const float *tk_tile_row(const tk_image_tile *tile, int index)
{
    return tile->rows + (size_t)(index - tile->begin) * tile->width;
}

/* For a tile with `columns`. */
static inline tk_grid_place tk_tile_place(const tk_image_tile *tile, int index)
{
    const int area = tile->block * tile->block, which = (index - tile->begin) / area;
    const int within = (index - tile->begin) % area;
    return (tk_grid_place){which / tile->columns * tile->block + within / tile->block,
                           which % tile->columns * tile->block + within % tile->block};
}

#endif
