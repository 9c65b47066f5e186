/* What the decoders of the three formats share. */
#ifndef TK_IMAGE_FORMATS_H
#define TK_IMAGE_FORMATS_H

#include "image/image.h"

/* An image as its file stores it. Start from {0}; the caller frees `pixels`, after a failure too. */
typedef struct {
    tk_size size;
    int n_channels; /* 3, or 4 with alpha */
    uint8_t *pixels;
    int orientation; /* EXIF's, from 1 to 8; 0 if the file has none */
} tk_raster;

/* Checks the size that a header gives against the limits, and only then takes the memory. */
tk_status tk_raster_allocate(tk_raster *raster, uint32_t width, uint32_t height, int n_channels, tk_error *err);

/* Reads the orientation from EXIF data, with or without its "Exif" header. Damaged data changes nothing. */
void tk_raster_read_exif(tk_raster *raster, const uint8_t *data, size_t size_bytes);

tk_status tk_jpeg_decode(const uint8_t *data, size_t size_bytes, tk_raster *out, tk_error *err);
tk_status tk_png_decode(const uint8_t *data, size_t size_bytes, tk_raster *out, tk_error *err);
tk_status tk_webp_decode(const uint8_t *data, size_t size_bytes, tk_raster *out, tk_error *err);

#endif
