#include "text/tokenizer/bpe.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "text/utf8.h"

#define MAX_MERGES 16000000
#define MERGE_BATCH (TK_VOCAB_BATCH / 3)
#define MARK_BYTES (sizeof TK_SPACE_MARK - 1)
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

static size_t home_slot(const tk_bpe *bpe, int32_t left, int32_t right)
{
    uint64_t hash = ((uint64_t)(uint32_t)left << 32 | (uint32_t)right) * 0x9e3779b97f4a7c15U;
    hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9U;
    return (size_t)((hash >> 32) * bpe->n_merge_slots >> 32);
}

/* The pair's slot, or the empty one where it belongs. */
static merge *find_merge(const tk_bpe *bpe, int32_t left, int32_t right)
{
    for (size_t at = home_slot(bpe, left, right);; at = at + 1 == bpe->n_merge_slots ? 0 : at + 1) {
        merge *slot = &bpe->merges[at];
        if (!slot->rank || (slot->left == left && slot->right == right)) return slot;
    }
}

/* Takes merges from `first` on, each as three spellings in a row: left, right, and both joined. */
static tk_status insert_merges(tk_bpe *bpe, const tk_vocab *vocab, const tk_spelling *spellings, size_t first,
                               size_t count, tk_error *err)
{
    int32_t ids[TK_VOCAB_BATCH];
    tk_vocab_find_batch(vocab, spellings, 3 * count, ids);
    for (size_t i = 0; i < 3 * count; i++)
        if (ids[i] < 0)
            return tk_fail(err, TK_INVALID, "merge %zu needs \"%.*s\", which is not in the vocabulary",
                           first + i / 3 + 1, (int)TK_MIN(spellings[i].size, QUOTED_BYTES), spellings[i].data);
    for (size_t i = 0; i < count; i++) __builtin_prefetch(&bpe->merges[home_slot(bpe, ids[3 * i], ids[3 * i + 1])]);
    for (size_t i = 0; i < count; i++) {
        const merge entry = {ids[3 * i], ids[3 * i + 1], ids[3 * i + 2], (uint32_t)(first + i + 1)};
        /* Quoted text must not reach a control token by merging. */
        if (vocab->tokens[entry.result].kind != TK_TOKEN_CONTROL) *find_merge(bpe, entry.left, entry.right) = entry;
    }
    return TK_OK;
}

/* Fills in three spellings for each merge of a batch. `joined` has room for the longest results. */
static tk_status spell_merges(tk_merge_reader read, const void *list, size_t first, size_t count,
                              tk_spelling *spellings, char *joined, tk_error *err)
{
    for (size_t i = 0; i < count; i++) {
        tk_spelling *parts = &spellings[3 * i];
        if (!read(list, first + i, parts))
            return tk_fail(err, TK_INVALID, "merge %zu is not a pair of tokens", first + i + 1);
        parts[2] = (tk_spelling){joined, parts[0].size + parts[1].size};
        if (parts[2].size > TK_VOCAB_MAX_SPELLING_BYTES)
            return tk_fail(err, TK_INVALID, "merge %zu is longer than any token", first + i + 1);
        memcpy(joined, parts[0].data, parts[0].size);
        memcpy(joined + parts[0].size, parts[1].data, parts[1].size);
        joined += parts[2].size;
    }
    return TK_OK;
}

tk_status tk_bpe_read_merges(tk_bpe *bpe, const tk_vocab *vocab, tk_merge_reader read, const void *list, size_t count,
                             tk_error *err)
{
    if (count > MAX_MERGES) return tk_fail(err, TK_LIMIT, "there are %zu merges: the limit is %d", count, MAX_MERGES);
    bpe->n_merge_slots = count + count / 2 + 1;
    bpe->merges = tk_map(bpe->n_merge_slots * sizeof *bpe->merges, true);
    char *joined = tk_malloc((size_t)MERGE_BATCH * TK_VOCAB_MAX_SPELLING_BYTES);
    tk_status status = bpe->merges && joined ? TK_OK : tk_fail_memory(err, "reading the merges");
    for (size_t first = 0; first < count && status == TK_OK; first += MERGE_BATCH) {
        const size_t batch = TK_MIN(count - first, MERGE_BATCH);
        tk_spelling spellings[TK_VOCAB_BATCH];
        status = spell_merges(read, list, first, batch, spellings, joined, err);
        if (status == TK_OK) status = insert_merges(bpe, vocab, spellings, first, batch, err);
    }
    tk_free(joined);
    return status;
}

bool tk_bpe_split_merge(const char *line, size_t size, tk_spelling pair[2])
{
    const char *space = size > 2 ? memchr(line + 1, ' ', size - 2) : NULL;
    if (!space) return false;
    pair[0] = (tk_spelling){line, (size_t)(space - line)};
    pair[1] = (tk_spelling){space + 1, size - pair[0].size - 1};
    return true;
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

/* The offset of the first space mark after `at`, or `size`. */
static size_t next_mark(const char *text, size_t size, size_t at)
{
    while (++at + MARK_BYTES <= size)
        if (memcmp(text + at, TK_SPACE_MARK, MARK_BYTES) == 0) return at;
    return size;
}

void tk_bpe_find_parts(tk_bpe *bpe, const tk_vocab *vocab)
{
    /* A character that is dropped, or a mark that is unknown, would change what meets at the cut. */
    if (bpe->byte_level || (bpe->merges && bpe->unknown < 0) || find_text_token(vocab, TK_SPACE_MARK, MARK_BYTES) < 0)
        return;
    memset(bpe->ends_part, true, sizeof bpe->ends_part);
    for (int32_t id = 0; id < vocab->size; id++) {
        const char *spelling = tk_vocab_spelling(vocab, id);
        const size_t size = vocab->tokens[id].spelling_size;
        for (size_t at = 0; (at = next_mark(spelling, size, at)) < size;)
            bpe->ends_part[(unsigned char)spelling[at - 1]] = false;
    }
}

void tk_bpe_free(tk_bpe *bpe)
{
    tk_unmap(bpe->merges, bpe->n_merge_slots * sizeof *bpe->merges);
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
    if (size > TK_VOCAB_MAX_SPELLING_BYTES) return -1;
    if (!bpe->byte_level) return find_text_token(vocab, word, size);
    char spelling[2 * TK_VOCAB_MAX_SPELLING_BYTES];
    size_t spelling_size = 0;
    for (size_t i = 0; i < size; i++)
        spelling_size += tk_byte_level_spell((unsigned char)word[i], spelling + spelling_size);
    return find_text_token(vocab, spelling, spelling_size);
}

static bool encode_part(const tk_bpe *bpe, const tk_vocab *vocab, const char *part, size_t size,
                        tk_bpe_scratch *scratch, tk_tokens *out)
{
    /* The queue starts with fewer than `size` pairs, and each merge takes one out and puts at most two in. */
    if (!tk_reserve(&scratch->symbols, &scratch->symbol_capacity, size + 1, sizeof *scratch->symbols) ||
        !tk_reserve(&scratch->queue, &scratch->queue_capacity, 2 * size, sizeof *scratch->queue))
        return false;
    word_state state = {.bpe = bpe, .vocab = vocab, .text = part, .scratch = scratch, .symbols = scratch->symbols};
    split_into_symbols(&state, size);
    merge_all(&state);
    return emit_symbols(&state, out);
}

bool tk_bpe_encode(const tk_bpe *bpe, const tk_vocab *vocab, const char *word, size_t size, tk_bpe_scratch *scratch,
                   tk_tokens *out)
{
    const int32_t whole = bpe->whole_words ? find_whole_word(bpe, vocab, word, size) : -1;
    if (whole >= 0) return tk_tokens_push(out, whole);
    for (size_t begin = 0, end = 0; begin < size; begin = end) {
        do end = next_mark(word, size, end);
        while (end < size && !bpe->ends_part[(unsigned char)word[end - 1]]);
        if (!encode_part(bpe, vocab, word + begin, end - begin, scratch, out)) return false;
    }
    return true;
}
