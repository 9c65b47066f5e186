#include "text/utf8.h"

#include <stdbool.h>

#define REPLACEMENT "\xef\xbf\xbd"

/* 0 if no character starts with this byte. */
static size_t announced_size(unsigned char first)
{
    if (first < 0x80) return 1;
    if (first < 0xc2 || first > 0xf4) return 0;
    return first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
}

/* The second byte's range is what rules out overlong forms, surrogates and codes past U+10FFFF. */
static bool continues(unsigned char first, size_t position, unsigned char byte)
{
    if (byte < 0x80 || byte > 0xbf) return false;
    if (position > 1) return true;
    switch (first) {
    case 0xe0: return byte >= 0xa0;
    case 0xed: return byte <= 0x9f;
    case 0xf0: return byte >= 0x90;
    case 0xf4: return byte <= 0x8f;
    default: return true;
    }
}

void tk_utf8_feed(tk_utf8_stream *stream, const char *bytes, size_t size, tk_buffer *out)
{
    for (size_t i = 0; i < size; i++) {
        const unsigned char byte = (unsigned char)bytes[i];
        if (stream->n_held && !continues(stream->held[0], stream->n_held, byte)) tk_utf8_finish(stream, out);
        stream->held[stream->n_held++] = byte;
        const size_t wanted = announced_size(stream->held[0]);
        if (wanted == 0) {
            tk_utf8_finish(stream, out);
        } else if (wanted == stream->n_held) {
            tk_buffer_append(out, stream->held, wanted);
            stream->n_held = 0;
        }
    }
}

void tk_utf8_finish(tk_utf8_stream *stream, tk_buffer *out)
{
    if (stream->n_held) tk_buffer_append_text(out, REPLACEMENT);
    stream->n_held = 0;
}

size_t tk_utf8_char_size(const char *bytes, size_t size)
{
    if (size == 0) return 0;
    const unsigned char first = (unsigned char)bytes[0];
    const size_t wanted = announced_size(first);
    if (wanted > size) return 0;
    for (size_t i = 1; i < wanted; i++)
        if (!continues(first, i, (unsigned char)bytes[i])) return 0;
    return wanted;
}

size_t tk_utf8_valid_bytes(const char *bytes, size_t size)
{
    size_t at = 0;
    for (size_t step; at < size; at += step) {
        step = (unsigned char)bytes[at] < 0x80 ? 1 : tk_utf8_char_size(bytes + at, size - at);
        if (!step) break;
    }
    return at;
}
