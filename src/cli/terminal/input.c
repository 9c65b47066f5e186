#include "cli/terminal/input.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "text/utf8.h"

const char *tk_input_name(const char *path)
{
    return strcmp(path, "-") ? path : "standard input";
}

/* Not through /dev/stdin, which cannot be opened when it is a socket or another user's pipe. */
static tk_status read_standard_input(tk_buffer *out, tk_error *err)
{
    char chunk[1 << 16];
    while (!feof(stdin)) {
        const size_t size = fread(chunk, 1, sizeof chunk, stdin);
        if (ferror(stdin)) return tk_fail(err, TK_IO, "cannot read standard input: %s", strerror(errno));
        tk_buffer_append(out, chunk, size);
        if (out->failed) return tk_fail_memory(err, "reading standard input");
        if (out->size > TK_MAX_INPUT_BYTES)
            return tk_fail(err, TK_LIMIT, "standard input is over the limit of %zu bytes", TK_MAX_INPUT_BYTES);
    }
    return TK_OK;
}

static bool starts_with(const tk_buffer *text, const char *mark)
{
    return !strncmp(tk_buffer_text(text), mark, strlen(mark));
}

/* iconv takes the byte order from the mark, and drops it. */
static tk_status convert_utf16(const char *name, tk_buffer *text, tk_error *err)
{
    tk_buffer utf8 = {0};
    size_t left = text->size, room = text->size / 2 * 3; /* a code unit becomes at most three bytes */
    if (!tk_reserve(&utf8.data, &utf8.capacity, room + 1, 1)) return tk_fail_memory(err, "converting UTF-16");
    char *from = text->data, *to = utf8.data;
    tk_status status = TK_OK;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1) {
        status =
            tk_fail(err, TK_UNSUPPORTED, "%s is in UTF-16, which this system's iconv lacks; save it as UTF-8", name);
    } else {
        if (iconv(converter, &from, &left, &to, &room) == (size_t)-1)
            status = tk_fail(err, TK_INVALID, "%s has broken UTF-16 at byte %zu", name, text->size - left);
        iconv_close(converter);
    }
    *to = '\0';
    utf8.size = (size_t)(to - utf8.data);
    tk_buffer_free(text);
    *text = utf8;
    return status;
}

tk_status tk_input_read(const char *path, tk_buffer *out, tk_error *err)
{
    TK_TRY(strcmp(path, "-") ? tk_file_read(path, TK_MAX_INPUT_BYTES, out, err) : read_standard_input(out, err));
    if (starts_with(out, "\xff\xfe") || starts_with(out, "\xfe\xff"))
        return convert_utf16(tk_input_name(path), out, err);
    tk_input_drop_prefix(out, TK_UTF8_MARK);
    return TK_OK;
}

tk_status tk_input_read_text(const char *path, tk_buffer *out, tk_error *err)
{
    TK_TRY(tk_input_read(path, out, err));
    return tk_input_check(tk_input_name(path), out->data, out->size, err);
}

tk_status tk_input_check(const char *what, const char *text, size_t size_bytes, tk_error *err)
{
    for (size_t at = 0, line = 1; at < size_bytes;) {
        const size_t size = tk_utf8_char_size(text + at, size_bytes - at);
        if (size == 0 || text[at] == '\0')
            return tk_fail(err, TK_INVALID, "%s is not UTF-8 text: line %zu has the byte 0x%02x", what, line,
                           (unsigned char)text[at]);
        line += text[at] == '\n';
        at += size;
    }
    return TK_OK;
}

void tk_input_unify_line_ends(tk_buffer *text)
{
    size_t size = 0;
    for (size_t at = 0; at < text->size; at++) {
        const char byte = text->data[at];
        if (byte == '\r' && text->data[at + 1] == '\n') continue;
        text->data[size++] = byte == '\r' ? '\n' : byte;
    }
    tk_buffer_truncate(text, size);
}

void tk_input_drop_last_line_end(tk_buffer *text)
{
    if (text->size > 0 && text->data[text->size - 1] == '\n') tk_buffer_truncate(text, text->size - 1);
}

bool tk_input_drop_prefix(tk_buffer *text, const char *prefix)
{
    if (!starts_with(text, prefix)) return false;
    const size_t left = text->size - strlen(prefix);
    memmove(text->data, text->data + strlen(prefix), left);
    tk_buffer_truncate(text, left);
    return true;
}
