/* Images as 8-bit RGB: decoding JPEG, PNG and WebP, and resampling. Every function is thread-safe. */
#ifndef TK_IMAGE_H
#define TK_IMAGE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    TK_IMAGE_MAX_BYTES = 64 << 20,
    TK_IMAGE_MAX_PIXELS = 1 << 26, /* a phone's 64 megapixels fit */
    TK_IMAGE_MAX_SIDE = 32768,
};

typedef struct {
    int width, height;
} tk_size;

/* Start from {0}. */
typedef struct {
    tk_size size;
    uint8_t *pixels; /* row after row, three bytes each */
} tk_image;

static inline size_t tk_size_area(tk_size size)
{
    return (size_t)size.width * (size_t)size.height;
}

/* Gives the image as a viewer shows it: turned as its EXIF data says, and with white behind whatever is transparent.
 * Of an animation it takes the first frame. An image past a limit is refused from its header, with TK_LIMIT; another
 * format is TK_UNSUPPORTED, and is named. On failure `out` is empty. */
tk_status tk_image_decode(const void *data, size_t size_bytes, tk_image *out, tk_error *err);
tk_status tk_image_check_format(const void *data, size_t size_bytes, tk_error *err); /* by the first bytes alone */
void tk_image_free(tk_image *image);                                                 /* leaves it empty */

typedef enum { TK_FILTER_BILINEAR, TK_FILTER_BICUBIC, TK_FILTER_LANCZOS } tk_filter;

/* Gives the very bytes that Pillow does, since that is what the models were trained on. `out` may be `image`. */
tk_status tk_image_resize(const tk_image *image, tk_size size, tk_filter filter, tk_image *out, tk_error *err);

#endif
