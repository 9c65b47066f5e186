/* The images of one prompt, and where their tiles lie among its tokens.
 *
 * An image's tokens are negative numbers, which are drawn from a hash of its pixels and of the tower. The prefix cache
 * compares tokens, so it finds an image again whatever file it came in, and tells any two apart.
 *
 * Only the files are kept, since a request may wait in a queue and its images may never be needed. */
#ifndef TK_PICTURES_H
#define TK_PICTURES_H

#include "engine/vision/vision.h"
#include "text/tokenizer.h"

enum {
    TK_MAX_PICTURES = 256,
    TK_MAX_PROMPT_PIXELS = 1 << 29, /* of all together, which take a few seconds to decode */
};

typedef struct {
    tk_buffer file;
    tk_layout layout;
    uint8_t digest[TK_DIGEST_BYTES];
} tk_picture;

typedef struct {
    int picture, index; /* among that picture's tiles */
} tk_tile_source;

/* Start from {0}, and set the vision. */
typedef struct tk_pictures {
    const tk_vision *vision;
    tk_picture *items;
    size_t count, capacity, n_pixels;

    tk_image_tile *tiles; /* in the prompt's order; it owns their rows */
    tk_tile_source *sources;
    size_t n_tiles, tile_capacity, source_capacity;

    tk_sheet sheet; /* of the picture that is being encoded; or empty */
    int sheet_picture;
} tk_pictures;

/* Takes over the file, after a failure too. It is decoded, so a bad one is found here. One thread decodes at a time, so
 * that many requests take no more memory than one. */
tk_status tk_pictures_add(tk_pictures *pictures, tk_buffer *file, tk_error *err);

/* Appends a tile's tokens to the prompt's. */
tk_status tk_pictures_place(tk_pictures *pictures, tk_tile_source source, tk_tokens *prompt, tk_error *err);

/* Of pictures whose tiles have no rows. The copy is freed after a failure too. */
tk_status tk_pictures_copy(const tk_pictures *pictures, tk_pictures *out, tk_error *err);
void tk_pictures_free(tk_pictures *pictures);

void tk_tile_drop_rows(tk_image_tile *tile);

#endif
