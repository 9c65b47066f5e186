#include "engine/vision/pictures.h"

#include <pthread.h>
#include <string.h>

#include <nettle/sha2.h>
#include <xxhash.h>

#include "base/memory.h"
#include "base/util.h"

static tk_status no_memory(tk_error *err)
{
    return tk_fail_memory(err, "reading an image");
}

static tk_status examine(tk_pictures *pictures, tk_picture *picture, tk_error *err)
{
    tk_image image;
    TK_TRY(tk_image_decode(picture->file.data, picture->file.size, &image, err));
    picture->layout = tk_layout_choose(&pictures->vision->rules, image.size);
    pictures->n_pixels += tk_size_area(image.size);
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, TK_DIGEST_BYTES, pictures->vision->identity);
    sha256_update(&hash, sizeof image.size, (const uint8_t *)&image.size);
    sha256_update(&hash, 3 * tk_size_area(image.size), image.pixels);
    sha256_digest(&hash, TK_DIGEST_BYTES, picture->digest);
    tk_image_free(&image);
    if (pictures->n_pixels <= TK_MAX_PROMPT_PIXELS) return TK_OK;
    return tk_fail(err, TK_LIMIT, "the chat's images have more than %d pixels in all", TK_MAX_PROMPT_PIXELS);
}

tk_status tk_pictures_add(tk_pictures *pictures, tk_buffer *file, tk_error *err)
{
    static pthread_mutex_t decoding = PTHREAD_MUTEX_INITIALIZER;
    if (!tk_reserve(&pictures->items, &pictures->capacity, pictures->count + 1, sizeof *pictures->items)) {
        tk_buffer_free(file);
        return no_memory(err);
    }
    tk_picture *picture = &pictures->items[pictures->count++];
    *picture = (tk_picture){.file = *file};
    *file = (tk_buffer){0};
    pthread_mutex_lock(&decoding);
    const tk_status status = examine(pictures, picture, err);
    pthread_mutex_unlock(&decoding);
    return status;
}

static bool has_room_for_tiles(tk_pictures *pictures, size_t count)
{
    return tk_reserve(&pictures->tiles, &pictures->tile_capacity, count, sizeof *pictures->tiles) &&
           tk_reserve(&pictures->sources, &pictures->source_capacity, count, sizeof *pictures->sources);
}

tk_status tk_pictures_place(tk_pictures *pictures, tk_tile_source source, tk_tokens *prompt, tk_error *err)
{
    const tk_vision *vision = pictures->vision;
    const tk_picture *picture = &pictures->items[source.picture];
    const tk_size tokens = picture->layout.tokens;
    const int begin = (int)prompt->count, count = (int)tk_size_area(tokens);
    if (count > TK_MAX_CONTEXT - begin)
        return tk_fail(err, TK_LIMIT, "the prompt has more than %d tokens", TK_MAX_CONTEXT);
    if (!has_room_for_tiles(pictures, pictures->n_tiles + 1) ||
        !tk_reserve(&prompt->ids, &prompt->capacity, prompt->count + (size_t)count, sizeof *prompt->ids))
        return no_memory(err);
    for (int i = 0; i < count; i++) {
        const uint64_t seed = (uint64_t)source.index << 32 | (uint64_t)i;
        prompt->ids[prompt->count++] =
            -1 - (int32_t)(XXH3_64bits_withSeed(picture->digest, TK_DIGEST_BYTES, seed) >> 33);
    }

    const tk_image_tile *last = pictures->n_tiles ? &pictures->tiles[pictures->n_tiles - 1] : NULL;
    const int position = last ? last->next_position + begin - last->end : begin;
    pictures->sources[pictures->n_tiles] = source;
    pictures->tiles[pictures->n_tiles++] = (tk_image_tile){
        .begin = begin,
        .end = begin + count,
        .width = vision->description->width,
        .position = position,
        .next_position = position + (vision->has_image_positions ? TK_MAX(tokens.width, tokens.height) : count),
        .columns = vision->has_image_positions ? tokens.width : 0,
        .block = 1,
        .mask = vision->tower->mask,
    };
    return TK_OK;
}

tk_status tk_pictures_copy(const tk_pictures *pictures, tk_pictures *out, tk_error *err)
{
    *out = (tk_pictures){.vision = pictures->vision};
    if (!pictures->n_tiles) return TK_OK;
    if (!tk_reserve(&out->items, &out->capacity, pictures->count, sizeof *out->items) ||
        !has_room_for_tiles(out, pictures->n_tiles))
        return no_memory(err);
    out->n_tiles = pictures->n_tiles;
    memcpy(out->tiles, pictures->tiles, out->n_tiles * sizeof *out->tiles);
    memcpy(out->sources, pictures->sources, out->n_tiles * sizeof *out->sources);
    for (const tk_picture *picture = pictures->items; picture < pictures->items + pictures->count; picture++) {
        tk_picture *copy = &out->items[out->count++];
        *copy = *picture;
        copy->file = (tk_buffer){0};
        tk_buffer_append(&copy->file, picture->file.data, picture->file.size);
        if (copy->file.failed) return no_memory(err);
    }
    return TK_OK;
}

void tk_tile_drop_rows(tk_image_tile *tile)
{
    tk_free(tile->rows);
    tile->rows = NULL;
}

void tk_pictures_free(tk_pictures *pictures)
{
    for (size_t i = 0; i < pictures->count; i++) tk_buffer_free(&pictures->items[i].file);
    for (size_t i = 0; i < pictures->n_tiles; i++) tk_tile_drop_rows(&pictures->tiles[i]);
    tk_sheet_free(&pictures->sheet);
    tk_free(pictures->items);
    tk_free(pictures->tiles);
    tk_free(pictures->sources);
    *pictures = (tk_pictures){0};
}
