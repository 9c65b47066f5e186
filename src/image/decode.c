/* Tells an image's format from its first bytes, and makes upright RGB of what that format's decoder gives. */
#include <stdbool.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "image/formats.h"

typedef struct {
    size_t offset;
    const char *signature, *name;
    tk_status (*decode)(const uint8_t *data, size_t size_bytes, tk_raster *out, tk_error *err);
} format;

static const format formats[] = {
    {0, "\xff\xd8\xff", "JPEG", tk_jpeg_decode},
    {0, "\x89PNG", "PNG", tk_png_decode},
    {8, "WEBP", "WebP", tk_webp_decode},
    {0, "GIF8", "GIF", NULL},
    {0, "BM", "BMP", NULL},
    {0, "II*", "TIFF", NULL},
    {0, "MM", "TIFF", NULL},
    {4, "ftypavi", "AVIF", NULL},
    {4, "ftyphe", "HEIC", NULL},
    {4, "ftypmif1", "HEIF", NULL},
    {4, "ftyp", "MP4 or QuickTime video", NULL},
    {0, "\xff\x0a", "JPEG XL", NULL},
    {4, "JXL ", "JPEG XL", NULL},
    {4, "jP  ", "JPEG 2000", NULL},
    {0, "%PDF", "PDF", NULL},
    {0, "<svg", "SVG", NULL},
    {0, "<?xml", "SVG or other XML", NULL},
    {0, "<", "HTML", NULL},
};

static tk_status find_format(const uint8_t *data, size_t size_bytes, const format **out, tk_error *err)
{
    if (size_bytes == 0) return tk_fail(err, TK_INVALID, "the image is empty");
    if (size_bytes > TK_IMAGE_MAX_BYTES)
        return tk_fail(err, TK_LIMIT, "the image has %zu bytes: the limit is %zu MiB", size_bytes,
                       TK_IMAGE_MAX_BYTES / TK_MIB);
    for (const format *kind = formats; kind < formats + TK_COUNT(formats); kind++) {
        const size_t length = strlen(kind->signature);
        if (size_bytes < kind->offset + length || memcmp(data + kind->offset, kind->signature, length) != 0) continue;
        *out = kind;
        if (kind->decode) return TK_OK;
        return tk_fail(err, TK_UNSUPPORTED, "the image is %s: convert it to JPEG, PNG or WebP", kind->name);
    }
    return tk_fail(err, TK_UNSUPPORTED, "the image is in no known format: want JPEG, PNG or WebP");
}

tk_status tk_image_check_format(const void *data, size_t size_bytes, tk_error *err)
{
    const format *kind;
    return find_format(data, size_bytes, &kind, err);
}

/* In place, since each pixel moves towards the start. */
static void put_on_white(tk_raster *raster)
{
    uint8_t *out = raster->pixels;
    for (const uint8_t *in = out, *end = in + 4 * tk_size_area(raster->size); in < end; in += 4) {
        const int alpha = in[3];
        for (int c = 0; c < 3; c++) *out++ = (uint8_t)((in[c] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
}

static tk_status turn_upright(const tk_raster *raster, tk_image *out, tk_error *err)
{
    const int kind = raster->orientation;
    const bool transposes = kind >= 5;
    const bool from_right = kind == 2 || kind == 3 || kind == 7 || kind == 8;
    const bool from_bottom = kind == 3 || kind == 4 || kind == 6 || kind == 7;
    const tk_size stored = raster->size;
    uint8_t *pixel = tk_malloc(3 * tk_size_area(stored));
    if (!pixel) return tk_fail_memory(err, "turning an image");
    *out = (tk_image){transposes ? (tk_size){stored.height, stored.width} : stored, pixel};
    for (int y = 0; y < out->size.height; y++)
        for (int x = 0; x < out->size.width; x++, pixel += 3) {
            int column = transposes ? y : x, row = transposes ? x : y;
            if (from_right) column = stored.width - 1 - column;
            if (from_bottom) row = stored.height - 1 - row;
            memcpy(pixel, raster->pixels + 3 * ((size_t)row * stored.width + column), 3);
        }
    return TK_OK;
}

tk_status tk_image_decode(const void *data, size_t size_bytes, tk_image *out, tk_error *err)
{
    *out = (tk_image){0};
    const format *kind = formats;
    TK_TRY(find_format(data, size_bytes, &kind, err));
    tk_raster raster = {0};
    tk_status status = kind->decode(data, size_bytes, &raster, err);
    if (status == TK_OK && raster.n_channels == 4) put_on_white(&raster);
    if (status == TK_OK && raster.orientation <= 1) {
        *out = (tk_image){raster.size, raster.pixels};
        return TK_OK;
    }
    if (status == TK_OK) status = turn_upright(&raster, out, err);
    tk_free(raster.pixels);
    return status;
}

void tk_image_free(tk_image *image)
{
    tk_free(image->pixels);
    *image = (tk_image){0};
}
