#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "image/formats.h"

/* Each scan is a pass over the whole image, and takes only a few bytes of a file. Encoders write about ten. */
enum { MAX_SCANS = 100 };

typedef struct {
    struct jpeg_decompress_struct info; /* first, so that a callback finds the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    tk_status status;
    tk_error *err;
} decoder;

static void fail(j_common_ptr info)
{
    decoder *self = (decoder *)info;
    char reason[JMSG_LENGTH_MAX];
    info->err->format_message(info, reason);
    self->status = info->err->msg_code == JERR_OUT_OF_MEMORY
                       ? tk_fail_memory(self->err, "decoding an image")
                       : tk_fail(self->err, TK_INVALID, "the JPEG cannot be read: %s", reason);
    longjmp(self->escape, 1);
}

/* Cameras' files often have harmless oddities. But where pixels are missing, the library would paint them grey. */
static void hear_warning(j_common_ptr info, int level)
{
    if (level < 0 && info->err->msg_code == JWRN_HIT_MARKER) fail(info);
}

static void count_scans(j_common_ptr info)
{
    decoder *self = (decoder *)info;
    if (self->info.input_scan_number <= MAX_SCANS) return;
    self->status = tk_fail(self->err, TK_LIMIT, "the JPEG has more than %d scans", MAX_SCANS);
    longjmp(self->escape, 1);
}

/* The inks are stored inverted, as Photoshop writes them. The fourth byte becomes alpha. */
static void mix_inks(tk_raster *raster)
{
    for (uint8_t *pixel = raster->pixels, *end = pixel + 4 * tk_size_area(raster->size); pixel < end; pixel += 4) {
        for (int c = 0; c < 3; c++) pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
        pixel[3] = 255;
    }
}

static tk_status read_pixels(decoder *self, const uint8_t *data, size_t size_bytes, tk_raster *out)
{
    if (setjmp(self->escape)) return self->status;
    struct jpeg_decompress_struct *info = &self->info;
    jpeg_create_decompress(info);
    info->progress = &self->progress;
    jpeg_mem_src(info, data, size_bytes);
    jpeg_save_markers(info, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(info, TRUE);
    const bool has_inks = info->num_components == 4;
    TK_TRY(tk_raster_allocate(out, info->image_width, info->image_height, has_inks ? 4 : 3, self->err));
    for (jpeg_saved_marker_ptr marker = info->marker_list; marker && !out->orientation; marker = marker->next)
        if (marker->data_length && marker->data[0] == 'E') tk_raster_read_exif(out, marker->data, marker->data_length);

    info->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(info);
    while (info->output_scanline < info->output_height) {
        JSAMPROW row = out->pixels + (size_t)info->output_scanline * out->size.width * out->n_channels;
        jpeg_read_scanlines(info, &row, 1);
    }
    if (has_inks) mix_inks(out);
    return TK_OK;
}

tk_status tk_jpeg_decode(const uint8_t *data, size_t size_bytes, tk_raster *out, tk_error *err)
{
    decoder self = {.progress.progress_monitor = count_scans, .err = err};
    self.info.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = fail;
    self.errors.emit_message = hear_warning;
    const tk_status status = read_pixels(&self, data, size_bytes, out);
    jpeg_destroy_decompress(&self.info);
    return status;
}
