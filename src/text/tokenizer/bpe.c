#include "text/tokenizer/bpe.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "text/utf8.h"

#define MAX_MERGES 16000000
#define QUOTED_BYTES 80 /* of a spelling, in a message */

/* Ranks start at 1, and the lowest merges first. 0 is an empty slot, or a pair that does not merge. */
typedef struct tk_bpe_merge {
    int32_t left, right, result;
    uint32_t rank;
} merge;

/* The word is a linked list of these, closed by one that only marks where it ends. */
typedef struct tk_bpe_symbol {
    int32_t id; /* -1 for a character outside the vocabulary */
    int32_t previous, next;
    uint32_t begin;
    int32_t result; /* of merging with the next symbol */
    uint32_t rank;
} symbol;

typedef struct {
    const tk_bpe *bpe;
    const tk_vocab *vocab;
    const char *text;
    tk_bpe_scratch *scratch;
    symbol *symbols;
    int32_t end; /* the index of the closing symbol */
} word_state;

bool tk_tokens_push(tk_tokens *tokens, int32_t id)
{
    if (!tk_reserve(&tokens->ids, &tokens->capacity, tokens->count + 1, sizeof *tokens->ids)) return false;
    tokens->ids[tokens->count++] = id;
    return true;
}

/* -1 unless plain text may become this token. */
static int32_t find_text_token(const tk_vocab *vocab, const char *spelling, size_t size)
{
    const int32_t id = tk_vocab_find(vocab, spelling, size);
    return id >= 0 && (vocab->tokens[id].kind == TK_TOKEN_NORMAL || vocab->tokens[id].kind == TK_TOKEN_ADDED) ? id : -1;
}

void tk_bpe_find_bytes(tk_bpe *bpe, tk_vocab *vocab)
{
    for (int byte = 0; byte < 256; byte++) {
        char spelling[8];
        int32_t id = -1;
        if (bpe->byte_level) {
            id = find_text_token(vocab, spelling, tk_byte_level_spell((unsigned char)byte, spelling));
        } else if (bpe->byte_fallback) {
            id = tk_vocab_find(vocab, spelling, (size_t)snprintf(spelling, sizeof spelling, "<0x%02X>", byte));
            if (id >= 0) vocab->tokens[id].kind = TK_TOKEN_BYTE;
        }
        bpe->byte_tokens[byte] = id;
    }
}

tk_status tk_bpe_reserve_merges(tk_bpe *bpe, size_t count, tk_error *err)
{
    if (count > MAX_MERGES) return tk_fail(err, TK_LIMIT, "there are %zu merges: the limit is %d", count, MAX_MERGES);
    bpe->n_merge_slots = count + count / 2 + 1;
    bpe->merges = tk_calloc(bpe->n_merge_slots, sizeof *bpe->merges);
    return bpe->merges ? TK_OK : tk_fail_memory(err, "reading the merges");
}

/* The pair's slot, or the empty one where it belongs. */
static merge *find_merge(const tk_bpe *bpe, int32_t left, int32_t right)
{
    uint64_t hash = ((uint64_t)(uint32_t)left << 32 | (uint32_t)right) * 0x9e3779b97f4a7c15U;
    hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9U;
    const size_t n_slots = bpe->n_merge_slots;
    for (size_t at = (size_t)((hash >> 32) * n_slots >> 32);; at = at + 1 == n_slots ? 0 : at + 1) {
        merge *slot = &bpe->merges[at];
        if (!slot->rank || (slot->left == left && slot->right == right)) return slot;
    }
}

tk_status tk_bpe_add_merge(tk_bpe *bpe, const tk_vocab *vocab, const char *left, size_t left_size, const char *right,
                           size_t right_size, tk_error *err)
{
    assert(bpe->n_merges + 1 < bpe->n_merge_slots);
    merge entry = {.left = tk_vocab_find(vocab, left, left_size),
                   .right = tk_vocab_find(vocab, right, right_size),
                   .result = -1,
                   .rank = ++bpe->n_merges};
    char joined[TK_VOCAB_MAX_SPELLING_BYTES];
    if (left_size + right_size <= sizeof joined) {
        memcpy(joined, left, left_size);
        memcpy(joined + left_size, right, right_size);
        entry.result = tk_vocab_find(vocab, joined, left_size + right_size);
    }
    if (entry.left < 0 || entry.right < 0 || entry.result < 0)
        return tk_fail(err, TK_INVALID, "merge %u joins \"%.*s\" and \"%.*s\", but the vocabulary lacks %s", entry.rank,
                       (int)TK_MIN(left_size, QUOTED_BYTES), left, (int)TK_MIN(right_size, QUOTED_BYTES), right,
                       entry.left < 0 ? "the first" : (entry.right < 0 ? "the second" : "the result"));
    /* Quoted text must not reach a control token by merging. */
    if (vocab->tokens[entry.result].kind != TK_TOKEN_CONTROL) *find_merge(bpe, entry.left, entry.right) = entry;
    return TK_OK;
}

tk_status tk_bpe_add_merge_line(tk_bpe *bpe, const tk_vocab *vocab, const char *line, size_t size, tk_error *err)
{
    const char *space = size > 2 ? memchr(line + 1, ' ', size - 2) : NULL;
    if (!space)
        return tk_fail(err, TK_INVALID, "merge %u is \"%.*s\": want two tokens with a space between", bpe->n_merges + 1,
                       (int)TK_MIN(size, QUOTED_BYTES), line);
    const size_t left_size = (size_t)(space - line);
    return tk_bpe_add_merge(bpe, vocab, line, left_size, space + 1, size - left_size - 1, err);
}

tk_status tk_bpe_reserve_scores(tk_bpe *bpe, const tk_vocab *vocab, tk_error *err)
{
    bpe->token_ranks = tk_calloc((size_t)vocab->size, sizeof *bpe->token_ranks);
    return bpe->token_ranks ? TK_OK : tk_fail_memory(err, "reading the token scores");
}

void tk_bpe_set_score(tk_bpe *bpe, int32_t id, float score)
{
    /* A negative float's bits already grow as it falls; flip the others to match. Only a NaN could give rank 0. */
    uint32_t bits;
    score += 0.0F; /* -0 becomes 0 */
    memcpy(&bits, &score, sizeof bits);
    bpe->token_ranks[id] = bits >> 31 ? bits : bits ^ 0x7fffffffU;
}

void tk_bpe_free(tk_bpe *bpe)
{
    tk_free(bpe->merges);
    tk_free(bpe->token_ranks);
}

void tk_bpe_scratch_free(tk_bpe_scratch *scratch)
{
    tk_free(scratch->symbols);
    tk_free(scratch->queue);
}

/* The queue is a binary heap of rank, then position: of equal ranks the leftmost merges first. */
static void queue_push(tk_bpe_scratch *scratch, uint64_t key)
{
    size_t at = scratch->queue_size++;
    for (; at > 0 && scratch->queue[(at - 1) / 2] > key; at = (at - 1) / 2)
        scratch->queue[at] = scratch->queue[(at - 1) / 2];
    scratch->queue[at] = key;
}

static uint64_t queue_pop(tk_bpe_scratch *scratch)
{
    uint64_t *queue = scratch->queue;
    const size_t size = --scratch->queue_size;
    const uint64_t best = queue[0], last = queue[size];
    size_t at = 0;
    for (size_t child = 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && queue[child + 1] < queue[child];
        if (queue[child] >= last) break;
        queue[at] = queue[child];
    }
    queue[at] = last;
    return best;
}

/* Finds what the symbol at `at` would make with its next, and queues that. */
static void offer_pair(const word_state *word, int32_t at)
{
    symbol *left = &word->symbols[at];
    left->rank = 0;
    if (left->next == word->end) return;
    const symbol *right = &word->symbols[left->next];
    if (word->bpe->token_ranks) {
        const size_t size = word->symbols[right->next].begin - left->begin;
        left->result = find_text_token(word->vocab, word->text + left->begin, size);
        if (left->result >= 0) left->rank = word->bpe->token_ranks[left->result];
    } else {
        const merge *found = find_merge(word->bpe, left->id, right->id);
        left->result = found->result;
        left->rank = found->rank;
    }
    if (left->rank) queue_push(word->scratch, (uint64_t)left->rank << 32 | (uint32_t)at);
}

static void merge_all(const word_state *word)
{
    for (int32_t at = 0; at < word->end; at++) offer_pair(word, at);
    while (word->scratch->queue_size) {
        const uint64_t key = queue_pop(word->scratch);
        const int32_t at = (int32_t)(key & INT32_MAX);
        symbol *left = &word->symbols[at];
        if (left->rank != key >> 32) continue; /* one of the pair has merged since it was queued */
        symbol *right = &word->symbols[left->next];
        left->id = left->result;
        left->next = right->next;
        word->symbols[right->next].previous = at;
        right->rank = 0;
        if (left->previous >= 0) offer_pair(word, left->previous);
        offer_pair(word, at);
    }
}

static bool has_byte_tokens(const tk_bpe *bpe, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (bpe->byte_tokens[(unsigned char)text[i]] < 0) return false;
    return true;
}

static void split_into_symbols(word_state *word, size_t size)
{
    const tk_bpe *bpe = word->bpe;
    int32_t count = 0;
    for (size_t at = 0, step; at < size; at += step) {
        const char *text = word->text + at;
        step = bpe->byte_level ? 1 : tk_utf8_char_size(text, size - at);
        step += !step;
        const int32_t id =
            bpe->byte_level ? bpe->byte_tokens[(unsigned char)*text] : find_text_token(word->vocab, text, step);
        /* Hugging Face drops what it cannot spell before merging, so its neighbours may join. */
        if (id < 0 && bpe->merges && bpe->unknown < 0 && !has_byte_tokens(bpe, text, step)) continue;
        word->symbols[count] = (symbol){.id = id, .previous = count - 1, .next = count + 1, .begin = (uint32_t)at};
        count++;
    }
    word->symbols[count] = (symbol){.begin = (uint32_t)size};
    word->end = count;
}

static bool emit_symbols(const word_state *word, tk_tokens *out)
{
    const tk_bpe *bpe = word->bpe;
    bool ok = true, after_unknown = false;
    for (int32_t at = 0; at != word->end; at = word->symbols[at].next) {
        const symbol *current = &word->symbols[at];
        bool unknown = false;
        if (current->id >= 0) {
            ok &= tk_tokens_push(out, current->id);
        } else {
            const char *text = word->text + current->begin;
            size_t size = tk_utf8_char_size(text, word->symbols[current->next].begin - current->begin);
            size += !size;
            unknown = !has_byte_tokens(bpe, text, size);
            for (size_t i = 0; i < size && !unknown; i++)
                ok &= tk_tokens_push(out, bpe->byte_tokens[(unsigned char)text[i]]);
        }
        if (unknown && bpe->unknown >= 0 && !(after_unknown && bpe->fuse_unknown))
            ok &= tk_tokens_push(out, bpe->unknown);
        after_unknown = unknown;
    }
    return ok;
}

static int32_t find_whole_word(const tk_bpe *bpe, const tk_vocab *vocab, const char *word, size_t size)
{
    if (!bpe->byte_level) return find_text_token(vocab, word, size);
    if (size > TK_VOCAB_MAX_SPELLING_BYTES) return -1;
    char spelling[2 * TK_VOCAB_MAX_SPELLING_BYTES];
    size_t spelling_size = 0;
    for (size_t i = 0; i < size; i++)
        spelling_size += tk_byte_level_spell((unsigned char)word[i], spelling + spelling_size);
    return find_text_token(vocab, spelling, spelling_size);
}

bool tk_bpe_encode(const tk_bpe *bpe, const tk_vocab *vocab, const char *word, size_t size, tk_bpe_scratch *scratch,
                   tk_tokens *out)
{
    const int32_t whole = bpe->whole_words ? find_whole_word(bpe, vocab, word, size) : -1;
    if (whole >= 0) return tk_tokens_push(out, whole);

    /* The queue starts with fewer than `size` pairs, and each merge takes one out and puts at most two in. */
    if (!tk_reserve(&scratch->symbols, &scratch->symbol_capacity, size + 1, sizeof *scratch->symbols) ||
        !tk_reserve(&scratch->queue, &scratch->queue_capacity, 2 * size, sizeof *scratch->queue))
        return false;
    word_state state = {.bpe = bpe, .vocab = vocab, .text = word, .scratch = scratch, .symbols = scratch->symbols};
    split_into_symbols(&state, size);
    merge_all(&state);
    return emit_symbols(&state, out);
}
