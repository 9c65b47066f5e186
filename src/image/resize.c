/* Resamples the rows and then the columns. A filter widens when it shrinks an image, so that every pixel counts. The
 * weights are fixed-point numbers, and each pass rounds to bytes. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "image/image.h"

enum { WEIGHT_BITS = 22, HALF = 1 << (WEIGHT_BITS - 1), RUN = 48 };

static double sinc(double x)
{
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static int radius_of(tk_filter filter)
{
    return filter == TK_FILTER_LANCZOS ? 3 : filter == TK_FILTER_BICUBIC ? 2 : 1;
}

static double weight_at(tk_filter filter, double distance)
{
    const double x = fabs(distance);
    if (x >= radius_of(filter)) return 0;
    if (filter == TK_FILTER_LANCZOS) return sinc(x) * sinc(x / 3);
    if (filter == TK_FILTER_BILINEAR) return 1 - x;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

/* The inputs that one output is made from. */
typedef struct {
    int32_t first, count, weights[];
} taps;

/* Those of each output along one axis. */
typedef struct {
    int32_t *words;
    size_t stride;
} axis;

static taps *taps_of(axis along, int index)
{
    return (taps *)(along.words + along.stride * index);
}

/* It has no words if memory ran out. */
static axis weigh_axis(int n_in, int n_out, tk_filter filter)
{
    const double step = (double)n_in / n_out, widening = TK_MAX(step, 1), reach = radius_of(filter) * widening;
    axis along = {.stride = 2 * (size_t)ceil(reach) + 3};
    along.words = tk_calloc((size_t)n_out * along.stride, sizeof *along.words);
    for (int i = 0; along.words && i < n_out; i++) {
        const double centre = (i + 0.5) * step;
        taps *own = taps_of(along, i);
        own->first = TK_MAX((int)(centre - reach + 0.5), 0);
        own->count = TK_MIN((int)(centre + reach + 0.5), n_in) - own->first;
        double total = 0;
        for (int j = 0; j < own->count; j++) total += weight_at(filter, (own->first + j - centre + 0.5) / widening);
        for (int j = 0; j < own->count; j++)
            own->weights[j] = (int32_t)lround(weight_at(filter, (own->first + j - centre + 0.5) / widening) / total *
                                              (1 << WEIGHT_BITS));
    }
    return along;
}

static uint8_t to_byte(int32_t sum)
{
    return (uint8_t)TK_MIN(TK_MAX(sum, 0) >> WEIGHT_BITS, 255);
}

static void resample_rows(const tk_image *in, axis along, const tk_image *out)
{
    uint8_t *to = out->pixels;
    for (int y = 0; y < in->size.height; y++)
        for (int x = 0; x < out->size.width; x++) {
            const taps *own = taps_of(along, x);
            const uint8_t *from = in->pixels + 3 * ((size_t)y * in->size.width + own->first);
            int32_t red = HALF, green = HALF, blue = HALF;
            for (int j = 0; j < own->count; j++, from += 3) {
                red += from[0] * own->weights[j];
                green += from[1] * own->weights[j];
                blue += from[2] * own->weights[j];
            }
            *to++ = to_byte(red);
            *to++ = to_byte(green);
            *to++ = to_byte(blue);
        }
}

/* With a constant count, the compiler makes vector code of it. */
static inline void resample_run(const uint8_t *from, size_t row_bytes, const taps *own, int count, uint8_t *to)
{
    int32_t sums[RUN];
    for (int i = 0; i < count; i++) sums[i] = HALF;
    for (int j = 0; j < own->count; j++, from += row_bytes)
        for (int i = 0; i < count; i++) sums[i] += from[i] * own->weights[j];
    for (int i = 0; i < count; i++) to[i] = to_byte(sums[i]);
}

static void resample_columns(const tk_image *in, axis along, const tk_image *out)
{
    const size_t row_bytes = 3 * (size_t)in->size.width;
    for (int y = 0; y < out->size.height; y++) {
        const taps *own = taps_of(along, y);
        const uint8_t *from = in->pixels + own->first * row_bytes;
        uint8_t *to = out->pixels + y * row_bytes;
        size_t at = 0;
        for (; at + RUN <= row_bytes; at += RUN) resample_run(from + at, row_bytes, own, RUN, to + at);
        resample_run(from + at, row_bytes, own, (int)(row_bytes - at), to + at);
    }
}

/* `size` differs from the image's in at most one direction. The result has no pixels if memory ran out. */
static tk_image resample(const tk_image *in, tk_size size, tk_filter filter)
{
    const int keeps_width = size.width == in->size.width;
    const axis along =
        keeps_width ? weigh_axis(in->size.height, size.height, filter) : weigh_axis(in->size.width, size.width, filter);
    const tk_image out = {size, along.words ? tk_malloc(3 * tk_size_area(size)) : NULL};
    if (out.pixels) (keeps_width ? resample_columns : resample_rows)(in, along, &out);
    tk_free(along.words);
    return out;
}

tk_status tk_image_resize(const tk_image *image, tk_size size, tk_filter filter, tk_image *out, tk_error *err)
{
    const int keeps_width = size.width == image->size.width, keeps_height = size.height == image->size.height;
    if (keeps_width && keeps_height && out == image) return TK_OK;
    tk_image result = resample(image, keeps_width ? size : (tk_size){size.width, image->size.height}, filter);
    if (result.pixels && !keeps_width && !keeps_height) {
        tk_image between = result;
        result = resample(&between, size, filter);
        tk_image_free(&between);
    }
    if (!result.pixels) return tk_fail_memory(err, "resizing an image");
    if (out == image) tk_image_free(out);
    *out = result;
    return TK_OK;
}
