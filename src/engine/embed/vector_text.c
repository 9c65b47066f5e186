#include "engine/embed/vector_text.h"

#include <math.h>
#include <stdint.h>

#include <nettle/base64.h>

#include "base/util.h"

/* printf() would take a tenth as long as a small model does. Twelve decimals are nine significant digits of all that
 * is written here, which is what a float needs. */
static void append_number(tk_buffer *out, float value)
{
    enum { DECIMALS = 12 };
    if (fabsf(value) < 1e-4F || fabsf(value) >= 10) {
        tk_buffer_printf(out, "%.8e", value);
        return;
    }
    char text[DECIMALS + 3] = "-0.";
    uint64_t digits = (uint64_t)(fabs((double)value) * 1e12 + 0.5);
    for (int i = DECIMALS + 2; i > 2; i--, digits /= 10) text[i] = (char)('0' + digits % 10);
    text[1] = (char)('0' + digits);
    const size_t skipped = value > 0;
    tk_buffer_append(out, text + skipped, sizeof text - skipped);
}

void tk_vector_append_list(tk_buffer *out, const float *vector, int width)
{
    tk_buffer_append(out, "[", 1);
    for (int i = 0; i < width; i++) {
        if (i) tk_buffer_append(out, ",", 1);
        append_number(out, vector[i]);
    }
    tk_buffer_append(out, "]", 1);
}

void tk_vector_append_base64(tk_buffer *out, const float *vector, int width)
{
    enum { PART_FLOATS = 192 }; /* a multiple of three, so that only the last part is padded */
    tk_buffer_append(out, "\"", 1);
    for (int at = 0; at < width; at += PART_FLOATS) {
        char text[BASE64_ENCODE_RAW_LENGTH(PART_FLOATS * sizeof(float))];
        const size_t size_bytes = TK_MIN(width - at, PART_FLOATS) * sizeof(float);
        base64_encode_raw(text, size_bytes, (const uint8_t *)(vector + at));
        tk_buffer_append(out, text, BASE64_ENCODE_RAW_LENGTH(size_bytes));
    }
    tk_buffer_append(out, "\"", 1);
}
