/* The table of tokens: how the file spells each, the bytes it stands for, and its role. */
#ifndef TK_TOKENIZER_VOCAB_H
#define TK_TOKENIZER_VOCAB_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

#define TK_VOCAB_MAX_TOKENS 4000000
#define TK_VOCAB_MAX_SPELLING_BYTES 16384
#define TK_VOCAB_BATCH 96
#define TK_SPACE_MARK "\xe2\x96\x81" /* U+2581, which is how SentencePiece spells a space */

typedef enum {
    TK_TOKEN_UNUSED,  /* a gap in the ids, or padding */
    TK_TOKEN_NORMAL,  /* made by merging */
    TK_TOKEN_BYTE,    /* spelled <0x0A> */
    TK_TOKEN_ADDED,   /* matched whole wherever it is spelled */
    TK_TOKEN_CONTROL, /* likewise, except in quoted text; never made by merging */
} tk_token_kind;

typedef struct {
    uint32_t spelling_at, piece_at; /* offsets into the vocabulary's `text` */
    uint16_t spelling_size, piece_size;
    uint8_t kind;
    bool ends_turn : 1;
    bool strips_left : 1, strips_right : 1; /* swallows the whitespace on that side */
    bool matches_raw : 1, matches_normalized : 1;
} tk_token;

typedef struct {
    const char *data; /* not NUL-terminated */
    size_t size;
} tk_spelling;

/* Start from {0}. */
typedef struct {
    tk_token *tokens;
    int32_t size;
    tk_buffer text;
    uint32_t *slots; /* open addressing by spelling */
    size_t n_slots;
} tk_vocab;

/* Makes `size` unused tokens. */
tk_status tk_vocab_init(tk_vocab *vocab, size_t size, tk_error *err);
void tk_vocab_free(tk_vocab *vocab);

/* Spells an unused token and makes it TK_TOKEN_NORMAL. */
tk_status tk_vocab_spell(tk_vocab *vocab, int32_t id, const char *spelling, size_t size, tk_error *err);

/* Makes the tokens findable, once all are spelled. Of two with one spelling, the first is the one found. */
void tk_vocab_index(tk_vocab *vocab);

/* Makes a token added or control. One that is spelled like a control token becomes one whatever its file says, since
 * some models leave their role markers unflagged. */
void tk_vocab_mark_added(tk_vocab *vocab, int32_t id, bool control);

/* For a token that the model names as its BOS, or as an end. If it is spelled <like this>, it is a control token. */
void tk_vocab_mark_named(tk_vocab *vocab, int32_t id);
void tk_vocab_mark_end(tk_vocab *vocab, int32_t id);

/* Works out every token's piece, once all have their kinds. */
tk_status tk_vocab_make_pieces(tk_vocab *vocab, bool byte_level, tk_error *err);

int32_t tk_vocab_find(const tk_vocab *vocab, const char *spelling, size_t size); /* -1 if absent */
/* The same for up to TK_VOCAB_BATCH spellings. A lookup is three cache misses in a row; here they overlap. */
void tk_vocab_find_batch(const tk_vocab *vocab, const tk_spelling *spellings, size_t count, int32_t *ids);
bool tk_vocab_is_spelled(const tk_vocab *vocab, int32_t id, const char *spelling);

/* Not NUL-terminated; lasts until the vocabulary next changes. */
static inline const char *tk_vocab_spelling(const tk_vocab *vocab, int32_t id)
{
    return vocab->text.data + vocab->tokens[id].spelling_at;
}

/* Writes the printable character that byte-level vocabularies put for `byte`, and returns its size. */
size_t tk_byte_level_spell(unsigned char byte, char out[2]);

#endif
