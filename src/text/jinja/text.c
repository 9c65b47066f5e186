/* String storage: lazy concatenation, views, searching and the draft. */
#include "text/jinja/text.h"

#include <stdarg.h>
#include <stdio.h>

#include <utf8proc.h>

/* A shorter concatenation is copied at once, which takes about as much memory as the node that would defer it. */
#define MIN_LAZY_BYTES 32

static bool continues_char(char byte)
{
    return (byte & 0xC0) == 0x80;
}

static size_t count_chars(tkj_context *ctx, const char *bytes, size_t size)
{
    tkj_spend_bytes(ctx, size);
    size_t count = 0;
    for (size_t i = 0; i < size; i++) count += !continues_char(bytes[i]);
    return count;
}

tkj_text *tkj_text_of(tkj_context *ctx, const char *bytes, size_t size, bool quoted)
{
    tkj_text *text = TKJ_NEW(ctx, tkj_text);
    *text = (tkj_text){.bytes = bytes, .size = size, .length = count_chars(ctx, bytes, size), .quoted = quoted};
    return text;
}

tkj_text *tkj_literal(tkj_context *ctx, const char *c_string)
{
    return tkj_text_of(ctx, c_string, strlen(c_string), false);
}

tkj_text *tkj_concat(tkj_context *ctx, tkj_text *left, tkj_text *right)
{
    if (!left->size) return right;
    if (!right->size) return left;
    const size_t size = left->size + right->size;
    tkj_check_text_size(ctx, size);
    if (size < MIN_LAZY_BYTES) {
        const size_t begin = tkj_begin(ctx);
        tkj_write(ctx, left);
        tkj_write(ctx, right);
        return tkj_end(ctx, begin);
    }
    tkj_text *text = TKJ_NEW(ctx, tkj_text);
    *text = (tkj_text){.size = size, .length = left->length + right->length, .left = left, .right = right};
    return text;
}

static void copy_part(char *bytes, uint8_t *marks, const tkj_text *text, size_t begin, size_t size)
{
    memcpy(bytes, text->bytes + begin, size);
    if (text->marks)
        memcpy(marks, text->marks + begin, size);
    else
        memset(marks, text->quoted, size);
}

/* Recurses into the shorter side only, so the depth is at most log2 of the size. */
static void copy_leaves(tkj_context *ctx, char *bytes, uint8_t *marks, const tkj_text *text)
{
    while (!text->bytes) {
        const size_t split = text->left->size;
        if (split > text->right->size) {
            copy_leaves(ctx, bytes + split, marks + split, text->right);
            text = text->left;
        } else {
            copy_leaves(ctx, bytes, marks, text->left);
            bytes += split;
            marks += split;
            text = text->right;
        }
    }
    if (text->bytes == bytes) return;
    tkj_spend_bytes(ctx, text->size);
    copy_part(bytes, marks, text, 0, text->size);
}

tkj_text *tkj_flatten(tkj_context *ctx, tkj_text *text)
{
    if (text->bytes) return text;
    tkj_text *first = text;
    while (!first->bytes) first = first->left;

    /* A string that is read between appends grows in place, in room that an earlier flattening left. */
    const size_t added = text->size - first->size;
    char *bytes;
    uint8_t *marks;
    if (added <= first->spare) {
        bytes = (char *)first->bytes;
        marks = (uint8_t *)first->marks;
        text->spare = first->spare - added;
        first->spare = 0;
    } else {
        const bool is_growing = first->left != NULL;
        text->spare = is_growing ? text->size / 2 : 0;
        bytes = tkj_allocate(ctx, text->size + text->spare, 1);
        marks = tkj_allocate(ctx, text->size + text->spare, 1);
    }
    copy_leaves(ctx, bytes, marks, text);
    text->bytes = bytes;
    text->marks = marks;
    return text;
}

tkj_text *tkj_substring(tkj_context *ctx, tkj_text *text, size_t begin, size_t end)
{
    const size_t size = end - begin;
    if (size == text->size) return text;
    tkj_text *part = TKJ_NEW(ctx, tkj_text);
    *part = (tkj_text){.bytes = text->bytes + begin, .size = size, .quoted = text->quoted};
    if (text->marks) part->marks = text->marks + begin;
    if (size < text->size / 2 && text->length != text->size)
        part->length = count_chars(ctx, part->bytes, size);
    else
        part->length = tkj_index_of(ctx, text, end) - tkj_index_of(ctx, text, begin);
    return part;
}

size_t tkj_offset_of(tkj_context *ctx, const tkj_text *text, size_t index)
{
    if (text->length == text->size) return index;
    const bool forward = index <= text->length / 2;
    size_t distance = forward ? index : text->length - index, offset = forward ? 0 : text->size;
    tkj_spend(ctx, distance / 2);
    while (distance--) forward ? tkj_next_char(text->bytes, &offset) : tkj_previous_char(text->bytes, &offset);
    return offset;
}

size_t tkj_index_of(tkj_context *ctx, const tkj_text *text, size_t offset)
{
    if (text->length == text->size) return offset;
    if (offset <= text->size / 2) return count_chars(ctx, text->bytes, offset);
    return text->length - count_chars(ctx, text->bytes + offset, text->size - offset);
}

size_t tkj_find(tkj_context *ctx, const tkj_text *text, size_t from, const tkj_text *needle)
{
    const char *found = memmem(text->bytes + from, text->size - from, needle->bytes, needle->size);
    const size_t offset = found ? (size_t)(found - text->bytes) : text->size;
    /* On repetitive text, glibc compares up to 256 bytes of the needle at each position. */
    tkj_spend_bytes(ctx, (offset - from) * (1 + TK_MIN(needle->size, 256) / 32) + needle->size);
    return found ? offset : TKJ_NOWHERE;
}

size_t tkj_find_last(tkj_context *ctx, const tkj_text *text, size_t end, const tkj_text *needle)
{
    for (; end >= needle->size; end--) {
        tkj_spend_bytes(ctx, needle->size);
        if (memcmp(text->bytes + end - needle->size, needle->bytes, needle->size) == 0) return end - needle->size;
    }
    return TKJ_NOWHERE;
}

int32_t tkj_next_char(const char *bytes, size_t *offset)
{
    const uint8_t lead = (uint8_t)bytes[(*offset)++];
    if (lead < 0x80) return lead;
    int more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    int32_t code = lead & (0x3F >> more);
    while (more--) code = code << 6 | (bytes[(*offset)++] & 0x3F);
    return code;
}

int32_t tkj_previous_char(const char *bytes, size_t *offset)
{
    while (continues_char(bytes[--*offset])) continue;
    size_t start = *offset;
    return tkj_next_char(bytes, &start);
}

tkj_text *tkj_end(tkj_context *ctx, size_t begin)
{
    const size_t size = ctx->draft.size - begin;
    if (!size) return tkj_literal(ctx, "");
    const uint8_t *marks = ctx->draft.marks + begin;
    const char *bytes = memcpy(tkj_allocate(ctx, size, 1), ctx->draft.bytes + begin, size);
    tkj_text *text = tkj_text_of(ctx, bytes, size, marks[0]);
    if (memchr(marks, !marks[0], size)) text->marks = memcpy(tkj_allocate(ctx, size, 1), marks, size);
    ctx->draft.size = begin;
    return text;
}

void tkj_write_part(tkj_context *ctx, const tkj_text *text, size_t begin, size_t end)
{
    const size_t size = end - begin;
    tkj_spend_bytes(ctx, size);
    tkj_reserve_draft(ctx, size);
    copy_part(ctx->draft.bytes + ctx->draft.size, ctx->draft.marks + ctx->draft.size, text, begin, size);
    ctx->draft.size += size;
}

void tkj_write(tkj_context *ctx, const tkj_text *text)
{
    tkj_write_part(ctx, text, 0, text->size);
}

void tkj_write_bytes(tkj_context *ctx, const char *bytes, size_t size, bool quoted)
{
    tkj_write(ctx, &(tkj_text){.bytes = bytes, .size = size, .quoted = quoted});
}

void tkj_write_char(tkj_context *ctx, int32_t code, bool quoted)
{
    utf8proc_uint8_t bytes[4];
    const size_t size = (size_t)utf8proc_encode_char(code, bytes);
    tkj_write_bytes(ctx, (const char *)bytes, size, quoted);
}

void tkj_write_literal(tkj_context *ctx, const char *c_string)
{
    tkj_write_bytes(ctx, c_string, strlen(c_string), false);
}

void tkj_write_repeated(tkj_context *ctx, const tkj_text *text, int64_t times)
{
    if (times <= 0 || !text->size) return;
    size_t size;
    tkj_reserve_draft(ctx, __builtin_mul_overflow(text->size, times, &size) ? SIZE_MAX : size);
    while (times--) tkj_write(ctx, text);
}

void tkj_printf(tkj_context *ctx, bool quoted, const char *format, ...)
{
    char small[64], *bytes = small;
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(small, sizeof small, format, arguments);
    va_end(arguments);
    tkj_spend(ctx, 8 + size);
    if (size >= sizeof small) {
        bytes = tkj_allocate(ctx, size + 1, 1);
        va_start(arguments, format);
        vsnprintf(bytes, size + 1, format, arguments);
        va_end(arguments);
    }
    tkj_write_bytes(ctx, bytes, size, quoted);
}
