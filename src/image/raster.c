#include <inttypes.h>
#include <string.h>

#include <libexif/exif-data.h>

#include "base/memory.h"
#include "base/util.h"
#include "image/formats.h"

tk_status tk_raster_allocate(tk_raster *raster, uint32_t width, uint32_t height, int n_channels, tk_error *err)
{
    if (width > TK_IMAGE_MAX_SIDE || height > TK_IMAGE_MAX_SIDE || width * height > TK_IMAGE_MAX_PIXELS)
        return tk_fail(err, TK_LIMIT, "the image is %" PRIu32 " x %" PRIu32 ": the limit is %d pixels, and %d a side",
                       width, height, TK_IMAGE_MAX_PIXELS, TK_IMAGE_MAX_SIDE);
    if (!width || !height) return tk_fail(err, TK_INVALID, "the image has no pixels");
    raster->size = (tk_size){(int)width, (int)height};
    raster->n_channels = n_channels;
    raster->pixels = tk_calloc(tk_size_area(raster->size), (size_t)n_channels);
    return raster->pixels ? TK_OK : tk_fail_memory(err, "decoding an image");
}

void tk_raster_read_exif(tk_raster *raster, const uint8_t *data, size_t size_bytes)
{
    static const char header[] = "Exif\0";
    uint8_t whole[1 << 16]; /* all that a JPEG's marker can hold */
    const size_t added = size_bytes >= sizeof header && !memcmp(data, header, sizeof header) ? 0 : sizeof header;
    const size_t kept = TK_MIN(size_bytes, sizeof whole - added);
    memcpy(whole, header, added);
    memcpy(whole + added, data, kept);

    ExifData *exif = exif_data_new_from_data(whole, (unsigned)(added + kept));
    if (!exif) return;
    const ExifEntry *entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort)) {
        const int value = exif_get_short(entry->data, exif_data_get_byte_order(exif));
        if (value >= 1 && value <= 8) raster->orientation = value;
    }
    exif_data_unref(exif);
}
