/* A chat's images on their way into its prompt.
 *
 * Each image part becomes a mark in its message's text. A mark has a random part, so no user can write one. It passes
 * through any chat template, in a tool's result too, and is then replaced by what the model expects around an image. */
#ifndef TK_REPLY_IMAGES_H
#define TK_REPLY_IMAGES_H

#include "engine/vision/pictures.h"

enum { TK_IMAGE_MARK_BYTES = 40 };

typedef struct {
    size_t offset; /* in the prompt's text */
    tk_tile_source source;
} tk_tile_gap;

/* Start from {0}. */
typedef struct {
    tk_pictures pictures;
    char mark[TK_IMAGE_MARK_BYTES]; /* what every mark starts with */
    tk_tile_gap *gaps;              /* where the tiles' tokens go, in order */
    size_t n_gaps, gap_capacity;
} tk_chat_images;

/* Reads and checks the images, and gives the messages with marks in their place. The caller releases *out, after a
 * failure too. */
tk_status tk_chat_images_take(tk_chat_images *images, const tk_vision *vision, const json_t *messages, json_t **out,
                              tk_error *err);

/* Replaces the marks in the prompt that those messages gave. */
tk_status tk_chat_images_spell(tk_chat_images *images, const tk_tokenizer *tokenizer, tk_prompt *prompt, tk_error *err);

/* Tokenizes that prompt into the empty `out`, with the tiles' tokens in their gaps. */
tk_status tk_chat_images_encode(tk_chat_images *images, const tk_tokenizer *tokenizer, const tk_prompt *prompt,
                                tk_tokens *out, tk_error *err);

void tk_chat_images_free(tk_chat_images *images);

#endif
