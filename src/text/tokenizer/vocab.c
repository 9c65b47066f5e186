#include "text/tokenizer/vocab.h"

#include <stdlib.h>
#include <string.h>

#include <xxhash.h>

#include "base/memory.h"
#include "base/util.h"

#define MAX_TEXT_BYTES (1024 * TK_MIB) /* with the pieces, offsets still fit 32 bits */

/* A slot holds id + 1 under some bits of the hash, which settle most probes without a look at the token. */
#define ID_MASK ((1U << 22) - 1)
_Static_assert(TK_VOCAB_MAX_TOKENS < ID_MASK, "an id must fit its slot");

static const char *const end_of_turn_spellings[] = {
    "<|im_end|>",      "<|eot_id|>", "<|eom_id|>",    "<|end|>", "<|endoftext|>",
    "<|end_of_text|>", "<|eot|>",    "<end_of_turn>", "<eos>",   "<｜end▁of▁sentence｜>",
};

tk_status tk_vocab_init(tk_vocab *vocab, size_t size, tk_error *err)
{
    if (size == 0) return tk_fail(err, TK_INVALID, "the vocabulary is empty");
    if (size > TK_VOCAB_MAX_TOKENS)
        return tk_fail(err, TK_LIMIT, "the vocabulary has %zu tokens: the limit is %d", size, TK_VOCAB_MAX_TOKENS);
    vocab->size = (int32_t)size;
    vocab->n_slots = 2 * size;
    vocab->tokens = tk_calloc(size, sizeof *vocab->tokens);
    vocab->slots = tk_calloc(vocab->n_slots, sizeof *vocab->slots);
    tk_buffer_append(&vocab->text, "", 0);
    return vocab->tokens && vocab->slots && !vocab->text.failed ? TK_OK : tk_fail_memory(err, "reading the vocabulary");
}

void tk_vocab_free(tk_vocab *vocab)
{
    tk_free(vocab->tokens);
    tk_free(vocab->slots);
    tk_buffer_free(&vocab->text);
}

static bool has_spelling(const tk_vocab *vocab, int32_t id, const char *spelling, size_t size)
{
    return vocab->tokens[id].spelling_size == size && memcmp(tk_vocab_spelling(vocab, id), spelling, size) == 0;
}

bool tk_vocab_is_spelled(const tk_vocab *vocab, int32_t id, const char *spelling)
{
    return has_spelling(vocab, id, spelling, strlen(spelling));
}

/* The slot that has this spelling, or the empty one where it belongs. */
static uint32_t *find_slot(const tk_vocab *vocab, const char *spelling, size_t size, uint32_t *tag)
{
    const uint64_t hash = XXH3_64bits(spelling, size);
    *tag = (uint32_t)hash & ~ID_MASK;
    for (size_t at = (size_t)((hash >> 32) * vocab->n_slots >> 32);; at = at + 1 == vocab->n_slots ? 0 : at + 1) {
        const uint32_t slot = vocab->slots[at];
        if (!slot || ((slot & ~ID_MASK) == *tag && has_spelling(vocab, (int32_t)(slot & ID_MASK) - 1, spelling, size)))
            return &vocab->slots[at];
    }
}

int32_t tk_vocab_find(const tk_vocab *vocab, const char *spelling, size_t size)
{
    uint32_t tag;
    if (size > TK_VOCAB_MAX_SPELLING_BYTES) return -1;
    return (int32_t)(*find_slot(vocab, spelling, size, &tag) & ID_MASK) - 1;
}

tk_status tk_vocab_spell(tk_vocab *vocab, int32_t id, const char *spelling, size_t size, tk_error *err)
{
    if (size > TK_VOCAB_MAX_SPELLING_BYTES)
        return tk_fail(err, TK_LIMIT, "token %d has %zu bytes: the limit is %d", id, size, TK_VOCAB_MAX_SPELLING_BYTES);
    if (vocab->text.size > MAX_TEXT_BYTES) return tk_fail(err, TK_LIMIT, "the vocabulary's text is over 1 GiB");
    vocab->tokens[id] =
        (tk_token){.spelling_at = (uint32_t)vocab->text.size, .spelling_size = (uint16_t)size, .kind = TK_TOKEN_NORMAL};
    tk_buffer_append(&vocab->text, spelling, size);
    if (vocab->text.failed) return tk_fail_memory(err, "reading the vocabulary");
    uint32_t tag;
    uint32_t *slot = find_slot(vocab, spelling, size, &tag);
    if (!*slot) *slot = tag | (uint32_t)(id + 1);
    return TK_OK;
}

static bool is_enclosed(const tk_vocab *vocab, int32_t id, const char *open, const char *close)
{
    const char *spelling = tk_vocab_spelling(vocab, id);
    const size_t size = vocab->tokens[id].spelling_size, open_size = strlen(open), close_size = strlen(close);
    return size > open_size + close_size && memcmp(spelling, open, open_size) == 0 &&
           memcmp(spelling + size - close_size, close, close_size) == 0;
}

void tk_vocab_mark_added(tk_vocab *vocab, int32_t id, bool control)
{
    /* Gemma has </s> as an HTML tag, so that spelling counts only on a token known to be a control token. */
    bool ends_turn = control && tk_vocab_is_spelled(vocab, id, "</s>");
    for (size_t i = 0; i < TK_COUNT(end_of_turn_spellings); i++)
        ends_turn |= tk_vocab_is_spelled(vocab, id, end_of_turn_spellings[i]);
    control = control || ends_turn || is_enclosed(vocab, id, "<|", "|>") || is_enclosed(vocab, id, "<｜", "｜>");

    tk_token *token = &vocab->tokens[id];
    token->kind = control ? TK_TOKEN_CONTROL : TK_TOKEN_ADDED;
    token->ends_turn = ends_turn;
    token->matches_raw = true;
}

void tk_vocab_mark_named(tk_vocab *vocab, int32_t id)
{
    tk_token *token = &vocab->tokens[id];
    if (!is_enclosed(vocab, id, "<", ">")) return;
    if (token->kind == TK_TOKEN_NORMAL) token->matches_raw = true;
    if (token->kind == TK_TOKEN_NORMAL || token->kind == TK_TOKEN_ADDED) token->kind = TK_TOKEN_CONTROL;
}

void tk_vocab_mark_end(tk_vocab *vocab, int32_t id)
{
    tk_vocab_mark_named(vocab, id);
    vocab->tokens[id].ends_turn = true;
}

/* The 188 printable bytes of Latin-1 spell themselves. The other 68 take U+0100 onwards, in order. */
static unsigned byte_level_code(unsigned byte)
{
    if (byte <= ' ') return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0) return 0x121 + (byte - 0x7f);
    return byte == 0xad ? 0x143 : byte;
}

/* -1 for a character outside that alphabet. */
static int byte_level_byte(unsigned code)
{
    if (code < 0x100) return byte_level_code(code) == code ? (int)code : -1;
    if (code < 0x121) return (int)code - 0x100;
    if (code < 0x143) return (int)code - 0x121 + 0x7f;
    return code == 0x143 ? 0xad : -1;
}

size_t tk_byte_level_spell(unsigned char byte, char out[2])
{
    const unsigned code = byte_level_code(byte);
    if (code < 0x80) {
        out[0] = (char)code;
        return 1;
    }
    out[0] = (char)(0xc0 | code >> 6);
    out[1] = (char)(0x80 | (code & 0x3f));
    return 2;
}

/* The three decoders return the piece's size. The spelling's own size means that the piece is the spelling. */
static size_t decode_byte_level(const unsigned char *spelling, size_t size, char *piece)
{
    size_t piece_size = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned code = spelling[i];
        if (code >= 0x80) {
            if ((code & 0xe0) != 0xc0 || ++i == size) return size;
            code = (code & 0x1f) << 6 | (spelling[i] & 0x3f);
        }
        const int byte = byte_level_byte(code);
        if (byte < 0) return size;
        piece[piece_size++] = (char)byte;
    }
    return piece_size;
}

static size_t decode_space_marks(const char *spelling, size_t size, char *piece)
{
    const size_t mark_size = strlen(TK_SPACE_MARK);
    size_t piece_size = 0;
    for (size_t i = 0; i < size;) {
        const bool is_mark = size - i >= mark_size && memcmp(spelling + i, TK_SPACE_MARK, mark_size) == 0;
        piece[piece_size++] = is_mark ? ' ' : spelling[i];
        i += is_mark ? mark_size : 1;
    }
    return piece_size;
}

static size_t decode_hex_byte(const char *spelling, char *piece)
{
    const char digits[] = {spelling[3], spelling[4], '\0'};
    piece[0] = (char)strtol(digits, NULL, 16);
    return 1;
}

tk_status tk_vocab_make_pieces(tk_vocab *vocab, bool byte_level, tk_error *err)
{
    char piece[TK_VOCAB_MAX_SPELLING_BYTES];
    for (int32_t id = 0; id < vocab->size; id++) {
        tk_token *token = &vocab->tokens[id];
        const char *spelling = tk_vocab_spelling(vocab, id);
        size_t size = token->spelling_size;
        if (token->kind == TK_TOKEN_UNUSED) continue;
        if (token->kind == TK_TOKEN_BYTE)
            size = decode_hex_byte(spelling, piece);
        else if (byte_level && token->kind == TK_TOKEN_NORMAL)
            size = decode_byte_level((const unsigned char *)spelling, size, piece);
        else if (!byte_level && token->kind != TK_TOKEN_CONTROL)
            size = decode_space_marks(spelling, size, piece);

        const bool differs = size != token->spelling_size;
        token->piece_size = (uint16_t)size;
        token->piece_at = differs ? (uint32_t)vocab->text.size : token->spelling_at;
        if (differs) tk_buffer_append(&vocab->text, piece, size);
    }
    return vocab->text.failed ? tk_fail_memory(err, "reading the vocabulary") : TK_OK;
}
