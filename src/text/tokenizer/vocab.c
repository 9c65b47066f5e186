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

static size_t home_slot(const tk_vocab *vocab, uint64_t hash)
{
    return (size_t)((hash >> 32) * vocab->n_slots >> 32);
}

static size_t next_slot(const tk_vocab *vocab, size_t at)
{
    return at + 1 == vocab->n_slots ? 0 : at + 1;
}

static int32_t id_in_slot(const tk_vocab *vocab, size_t at)
{
    return (int32_t)(vocab->slots[at] & ID_MASK) - 1;
}

/* The first slot from `at` that is empty or has this hash's bits. */
static size_t candidate_slot(const tk_vocab *vocab, size_t at, uint64_t hash)
{
    while (vocab->slots[at] && (vocab->slots[at] ^ (uint32_t)hash) > ID_MASK) at = next_slot(vocab, at);
    return at;
}

/* The first slot from `at` that is empty or has this spelling. */
static size_t exact_slot(const tk_vocab *vocab, size_t at, uint64_t hash, tk_spelling spelling)
{
    for (;; at = next_slot(vocab, at)) {
        at = candidate_slot(vocab, at, hash);
        if (!vocab->slots[at] || has_spelling(vocab, id_in_slot(vocab, at), spelling.data, spelling.size)) return at;
    }
}

static uint64_t hash_and_prefetch(const tk_vocab *vocab, tk_spelling spelling)
{
    const uint64_t hash = XXH3_64bits(spelling.data, spelling.size);
    __builtin_prefetch(&vocab->slots[home_slot(vocab, hash)]);
    return hash;
}

int32_t tk_vocab_find(const tk_vocab *vocab, const char *spelling, size_t size)
{
    const uint64_t hash = XXH3_64bits(spelling, size);
    return id_in_slot(vocab, exact_slot(vocab, home_slot(vocab, hash), hash, (tk_spelling){spelling, size}));
}

void tk_vocab_find_batch(const tk_vocab *vocab, const tk_spelling *spellings, size_t count, int32_t *ids)
{
    uint64_t hashes[TK_VOCAB_BATCH];
    size_t slots[TK_VOCAB_BATCH];
    for (size_t i = 0; i < count; i++) hashes[i] = hash_and_prefetch(vocab, spellings[i]);
    for (size_t i = 0; i < count; i++) {
        slots[i] = candidate_slot(vocab, home_slot(vocab, hashes[i]), hashes[i]);
        ids[i] = id_in_slot(vocab, slots[i]);
        if (ids[i] >= 0) __builtin_prefetch(&vocab->tokens[ids[i]]);
    }
    for (size_t i = 0; i < count; i++)
        if (ids[i] >= 0) __builtin_prefetch(tk_vocab_spelling(vocab, ids[i]));
    for (size_t i = 0; i < count; i++) ids[i] = id_in_slot(vocab, exact_slot(vocab, slots[i], hashes[i], spellings[i]));
}

static tk_spelling spelling_of(const tk_vocab *vocab, int32_t id)
{
    return (tk_spelling){tk_vocab_spelling(vocab, id), vocab->tokens[id].spelling_size};
}

void tk_vocab_index(tk_vocab *vocab)
{
    for (int32_t first = 0; first < vocab->size; first += TK_VOCAB_BATCH) {
        const int32_t end = TK_MIN(first + TK_VOCAB_BATCH, vocab->size);
        uint64_t hashes[TK_VOCAB_BATCH];
        for (int32_t id = first; id < end; id++) hashes[id - first] = hash_and_prefetch(vocab, spelling_of(vocab, id));
        for (int32_t id = first; id < end; id++) {
            if (vocab->tokens[id].kind == TK_TOKEN_UNUSED) continue;
            const uint64_t hash = hashes[id - first];
            uint32_t *slot = &vocab->slots[exact_slot(vocab, home_slot(vocab, hash), hash, spelling_of(vocab, id))];
            if (!*slot) *slot = ((uint32_t)hash & ~ID_MASK) | (uint32_t)(id + 1);
        }
    }
}

tk_status tk_vocab_spell(tk_vocab *vocab, int32_t id, const char *spelling, size_t size, tk_error *err)
{
    if (size > TK_VOCAB_MAX_SPELLING_BYTES)
        return tk_fail(err, TK_LIMIT, "token %d has %zu bytes: the limit is %d", id, size, TK_VOCAB_MAX_SPELLING_BYTES);
    if (vocab->text.size > MAX_TEXT_BYTES) return tk_fail(err, TK_LIMIT, "the vocabulary's text is over 1 GiB");
    vocab->tokens[id] =
        (tk_token){.spelling_at = (uint32_t)vocab->text.size, .spelling_size = (uint16_t)size, .kind = TK_TOKEN_NORMAL};
    tk_buffer_append(&vocab->text, spelling, size);
    return vocab->text.failed ? tk_fail_memory(err, "reading the vocabulary") : TK_OK;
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
    control = control || is_enclosed(vocab, id, "<|", ">") || is_enclosed(vocab, id, "<", "|>") ||
              is_enclosed(vocab, id, "<｜", "｜>");
    tk_token *token = &vocab->tokens[id];
    token->kind = control ? TK_TOKEN_CONTROL : TK_TOKEN_ADDED;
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
