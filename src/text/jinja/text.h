/* Immutable UTF-8 strings that know which of their bytes are quoted, and the draft in which new ones are written. */
#ifndef TK_JINJA_TEXT_H
#define TK_JINJA_TEXT_H

#include <string.h>

#include "text/jinja/context.h"

typedef struct tkj_text tkj_text;

/* Templates often build a whole prompt with `out = out + piece`. To keep that linear, a long concatenation is only a
 * pair of pointers until its bytes are wanted. Functions here take flat strings, except tkj_concat and tkj_flatten. */
struct tkj_text {
    const char *bytes;    /* valid UTF-8, not NUL-terminated; NULL until flattened */
    const uint8_t *marks; /* 1 for each quoted byte; NULL if `quoted` holds for all */
    size_t size, length;  /* in bytes, in characters */
    tkj_text *left, *right;
    size_t spare; /* bytes after the end that a longer string may take over */
    bool quoted;
};

#define TKJ_NOWHERE SIZE_MAX

/* For "%.*s" in messages. */
#define TKJ_SHOW(text) (int)TK_MIN((text)->size, 900), (text)->bytes

/* Borrows the bytes, which must be valid UTF-8. */
tkj_text *tkj_text_of(tkj_context *ctx, const char *bytes, size_t size, bool quoted);
tkj_text *tkj_literal(tkj_context *ctx, const char *c_string);

tkj_text *tkj_concat(tkj_context *ctx, tkj_text *left, tkj_text *right);
tkj_text *tkj_flatten(tkj_context *ctx, tkj_text *text);

/* Positions are byte offsets at character boundaries, unless they are named `index`. */
tkj_text *tkj_substring(tkj_context *ctx, tkj_text *text, size_t begin, size_t end);
size_t tkj_offset_of(tkj_context *ctx, const tkj_text *text, size_t index);
size_t tkj_index_of(tkj_context *ctx, const tkj_text *text, size_t offset);
size_t tkj_find(tkj_context *ctx, const tkj_text *text, size_t from, const tkj_text *needle);
size_t tkj_find_last(tkj_context *ctx, const tkj_text *text, size_t end, const tkj_text *needle);

/* The character after or before *offset, which moves past it. */
int32_t tkj_next_char(const char *bytes, size_t *offset);
int32_t tkj_previous_char(const char *bytes, size_t *offset);

static inline bool tkj_is_quoted(const tkj_text *text, size_t offset)
{
    return text->marks ? text->marks[offset] : text->quoted;
}

static inline bool tkj_text_is(const tkj_text *text, const char *word)
{
    return text->size && text->bytes[0] == word[0] && text->size == strlen(word) &&
           memcmp(text->bytes, word, text->size) == 0;
}

/* tkj_begin() starts a string on top of the draft, the tkj_write functions add to it, and tkj_end() takes it off. */
static inline size_t tkj_begin(const tkj_context *ctx)
{
    return ctx->draft.size;
}

tkj_text *tkj_end(tkj_context *ctx, size_t begin);
void tkj_write(tkj_context *ctx, const tkj_text *text);
void tkj_write_part(tkj_context *ctx, const tkj_text *text, size_t begin, size_t end);
void tkj_write_bytes(tkj_context *ctx, const char *bytes, size_t size, bool quoted);
void tkj_write_char(tkj_context *ctx, int32_t code, bool quoted);
void tkj_write_literal(tkj_context *ctx, const char *c_string);
void tkj_write_repeated(tkj_context *ctx, const tkj_text *text, int64_t times);
void tkj_printf(tkj_context *ctx, bool quoted, const char *format, ...) TK_PRINTF(3);

#endif
