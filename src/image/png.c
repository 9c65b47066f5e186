#include <string.h>

#include <png.h>

#include "image/formats.h"

typedef struct {
    const uint8_t *next, *end;
} source;

static void fail(png_structp png, png_const_charp reason)
{
    tk_fail(png_get_error_ptr(png), TK_INVALID, "the PNG cannot be read: %s", reason);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, png_const_charp reason)
{
    (void)png, (void)reason;
}

static void read_bytes(png_structp png, png_bytep out, size_t size_bytes)
{
    source *from = png_get_io_ptr(png);
    if (size_bytes > (size_t)(from->end - from->next)) png_error(png, "it is cut short");
    memcpy(out, from->next, size_bytes);
    from->next += size_bytes;
}

static tk_status read_pixels(png_structp png, png_infop info, tk_raster *out, tk_error *err)
{
    if (setjmp(png_jmpbuf(png))) return TK_INVALID;
    /* Texts and colour profiles are not needed, and may unpack to any size. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours are lower, and have a clearer message */
    png_read_info(png, info);
    const int has_alpha =
        png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA || png_get_valid(png, info, PNG_INFO_tRNS);
    TK_TRY(
        tk_raster_allocate(out, png_get_image_width(png, info), png_get_image_height(png, info), 3 + has_alpha, err));
    png_bytep exif;
    png_uint_32 exif_bytes;
    if (png_get_eXIf_1(png, info, &exif_bytes, &exif)) tk_raster_read_exif(out, exif, exif_bytes);

    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    const int n_passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    const size_t row_bytes = (size_t)out->size.width * out->n_channels;
    if (png_get_rowbytes(png, info) != row_bytes) png_error(png, "its colours do not become RGB");
    for (int pass = 0; pass < n_passes; pass++)
        for (int y = 0; y < out->size.height; y++) png_read_row(png, out->pixels + y * row_bytes, NULL);
    return TK_OK;
}

tk_status tk_png_decode(const uint8_t *data, size_t size_bytes, tk_raster *out, tk_error *err)
{
    source from = {data, data + size_bytes};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, fail, ignore_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &from, read_bytes);
    const tk_status status = info ? read_pixels(png, info, out, err) : tk_fail_memory(err, "decoding an image");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
