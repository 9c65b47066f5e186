#include "cli/terminal/input.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include <utf8proc.h>

#include "base/file.h"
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

/* The code unit at byte `at`; -1 past the end. */
static int32_t utf16_unit(const tk_buffer *text, size_t at, bool big_endian)
{
    const unsigned char *bytes = (const unsigned char *)text->data;
    return at + 2 <= text->size ? bytes[at + !big_endian] << 8 | bytes[at + big_endian] : -1;
}

static tk_status convert_utf16(const char *name, tk_buffer *text, bool big_endian, tk_error *err)
{
    tk_buffer utf8 = {0};
    for (size_t at = 2; at < text->size; at += 2) {
        int32_t code = utf16_unit(text, at, big_endian);
        const int32_t next = utf16_unit(text, at + 2, big_endian);
        if (code >= 0xd800 && code < 0xdc00 && next >= 0xdc00 && next < 0xe000) {
            code = 0x10000 + ((code - 0xd800) << 10) + (next - 0xdc00);
            at += 2;
        }
        if (!utf8proc_codepoint_valid(code)) {
            tk_buffer_free(&utf8);
            return tk_fail(err, TK_INVALID, "%s has broken UTF-16 at byte %zu", name, at);
        }
        utf8proc_uint8_t bytes[4];
        tk_buffer_append(&utf8, bytes, (size_t)utf8proc_encode_char(code, bytes));
    }
    tk_buffer_free(text);
    *text = utf8;
    return text->failed ? tk_fail_memory(err, "converting UTF-16") : TK_OK;
}

tk_status tk_input_read(const char *path, tk_buffer *out, tk_error *err)
{
    TK_TRY(strcmp(path, "-") ? tk_file_read(path, TK_MAX_INPUT_BYTES, out, err) : read_standard_input(out, err));
    if (starts_with(out, "\xff\xfe")) return convert_utf16(tk_input_name(path), out, false, err);
    if (starts_with(out, "\xfe\xff")) return convert_utf16(tk_input_name(path), out, true, err);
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
