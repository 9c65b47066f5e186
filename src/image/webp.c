#include <webp/decode.h>
#include <webp/demux.h>

#include "image/formats.h"

static tk_status refuse(tk_error *err)
{
    return tk_fail(err, TK_INVALID, "the WebP cannot be read: it is damaged or cut short");
}

/* An animation's first frame may cover only a part of the canvas. The rest stays transparent. */
static tk_status read_frame(const WebPDemuxer *file, const WebPIterator *frame, tk_raster *out, tk_error *err)
{
    TK_TRY(tk_raster_allocate(out, WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH),
                              WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT), 4, err));
    const size_t start = 4 * ((size_t)frame->y_offset * out->size.width + frame->x_offset);
    const uint8_t *done = WebPDecodeRGBAInto(frame->fragment.bytes, frame->fragment.size, out->pixels + start,
                                             4 * tk_size_area(out->size) - start, 4 * out->size.width);
    return done ? TK_OK : refuse(err);
}

tk_status tk_webp_decode(const uint8_t *data, size_t size_bytes, tk_raster *out, tk_error *err)
{
    WebPDemuxer *file = WebPDemux(&(WebPData){data, size_bytes}); /* which checks that frames lie on the canvas */
    if (!file) return refuse(err);
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(file, "EXIF", 1, &exif)) tk_raster_read_exif(out, exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
    WebPIterator frame;
    const tk_status status = WebPDemuxGetFrame(file, 1, &frame) ? read_frame(file, &frame, out, err) : refuse(err);
    WebPDemuxReleaseIterator(&frame);
    WebPDemuxDelete(file);
    return status;
}
