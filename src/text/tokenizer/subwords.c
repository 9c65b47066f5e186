#include "text/tokenizer/subwords.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "text/tokenizer/bpe.h"
#include "text/utf8.h"

enum { UNKNOWN_PENALTY = 10 }; /* SentencePiece's */

/* The best tokens for a word's bytes up to some place: their score, and the last one. */
struct tk_subword_path {
    double score;
    int32_t id;
    uint32_t size; /* 0 where no path ends */
};

tk_status tk_subwords_finish(tk_subwords *subwords, const tk_vocab *vocab, tk_error *err)
{
    if (subwords->unknown < 0 || subwords->unknown >= vocab->size)
        return tk_fail(err, TK_INVALID, "the vocabulary has no token for unknown text");
    double lowest = 0;
    for (int32_t id = 0; id < vocab->size; id++) {
        subwords->longest_bytes = TK_MAX(subwords->longest_bytes, vocab->tokens[id].spelling_size);
        if (!subwords->scores || vocab->tokens[id].kind == TK_TOKEN_UNUSED) continue;
        if (!isfinite(subwords->scores[id])) return tk_fail(err, TK_INVALID, "token %d has no finite score", id);
        lowest = TK_MIN(lowest, subwords->scores[id]);
    }
    subwords->longest_bytes = TK_MIN(subwords->longest_bytes, TK_SUBWORD_MAX_BYTES);
    subwords->unknown_score = lowest - UNKNOWN_PENALTY;
    return TK_OK;
}

/* Text never makes a control token. */
static int32_t find_text(const tk_vocab *vocab, const char *spelling, size_t size)
{
    const int32_t id = tk_vocab_find(vocab, spelling, size);
    return id >= 0 && vocab->tokens[id].kind != TK_TOKEN_CONTROL ? id : -1;
}

static bool starts_character(tk_spelling word, size_t at)
{
    return at == word.size || ((unsigned char)word.data[at] & 0xc0) != 0x80;
}

/* The size of the longest token at that place in the word, or 0. */
static size_t find_longest(const tk_subwords *subwords, const tk_vocab *vocab, tk_spelling word, size_t at, int32_t *id)
{
    const char *mark = at ? subwords->continuation_mark : subwords->start_mark;
    char spelling[2 * TK_SUBWORD_MAX_BYTES];
    char *text = stpcpy(spelling, mark);
    size_t size = TK_MIN(word.size - at, subwords->longest_bytes);
    memcpy(text, word.data + at, size);
    for (; size; size--)
        if (starts_character(word, at + size) && (*id = find_text(vocab, spelling, text - spelling + size)) >= 0) break;
    return size;
}

static bool encode_wordpiece(const tk_subwords *subwords, const tk_vocab *vocab, tk_spelling word, tk_tokens *out)
{
    const size_t first = out->count;
    size_t n_characters = 0, at = 0;
    for (size_t i = 0; i < word.size; i++) n_characters += starts_character(word, i);
    while (at < word.size && n_characters <= subwords->max_characters) {
        int32_t id;
        const size_t size = find_longest(subwords, vocab, word, at, &id);
        if (!size) break;
        if (!tk_tokens_push(out, id)) return false;
        at += size;
    }
    if (at == word.size) return true;
    out->count = first;
    return tk_tokens_push(out, subwords->unknown);
}

static void offer(struct tk_subword_path *paths, size_t at, size_t size, int32_t id, double score)
{
    struct tk_subword_path *best = &paths[at + size];
    if (!best->size || paths[at].score + score > best->score)
        *best = (struct tk_subword_path){paths[at].score + score, id, (uint32_t)size};
}

static bool encode_unigram(const tk_subwords *subwords, const tk_vocab *vocab, tk_spelling word,
                           tk_subwords_scratch *scratch, tk_tokens *out)
{
    if (!tk_reserve(&scratch->paths, &scratch->capacity, word.size + 1, sizeof *scratch->paths)) return false;
    struct tk_subword_path *paths = memset(scratch->paths, 0, (word.size + 1) * sizeof *paths);
    for (size_t at = 0, character; at < word.size; at += character) {
        character = TK_MAX(tk_utf8_char_size(word.data + at, word.size - at), 1);
        bool is_known = false;
        for (size_t size = character; size <= TK_MIN(word.size - at, subwords->longest_bytes); size++) {
            const int32_t id = starts_character(word, at + size) ? find_text(vocab, word.data + at, size) : -1;
            if (id < 0) continue;
            offer(paths, at, size, id, subwords->scores[id]);
            is_known |= size == character;
        }
        if (!is_known) offer(paths, at, character, subwords->unknown, subwords->unknown_score);
    }

    const size_t first = out->count;
    for (size_t at = word.size; at; at -= paths[at].size) {
        const int32_t id = paths[at].id;
        const bool goes_on_unknown = id == subwords->unknown && out->count > first && out->ids[out->count - 1] == id;
        if (!goes_on_unknown && !tk_tokens_push(out, id)) return false;
    }
    for (size_t i = first, j = out->count - 1; i < j; i++, j--) {
        const int32_t id = out->ids[i];
        out->ids[i] = out->ids[j];
        out->ids[j] = id;
    }
    return true;
}

bool tk_subwords_encode(const tk_subwords *subwords, const tk_vocab *vocab, tk_spelling word,
                        tk_subwords_scratch *scratch, tk_tokens *out)
{
    return subwords->kind == TK_WORDPIECE ? encode_wordpiece(subwords, vocab, word, out)
                                          : encode_unigram(subwords, vocab, word, scratch, out);
}
