/* One word to tokens, by merging neighbours best first: in the order of a list of merges, or, as SentencePiece does,
 * by the score of the token that they would make. */
#ifndef TK_TOKENIZER_BPE_H
#define TK_TOKENIZER_BPE_H

#include "text/tokenizer.h"
#include "text/tokenizer/vocab.h"

/* Start from {0}, set the options, then give it merges or scores. The vocabulary's kinds must be final by then. */
typedef struct {
    bool byte_level;    /* a word starts as bytes, not as characters */
    bool byte_fallback; /* a character outside the vocabulary becomes <0x..> tokens */
    bool whole_words;   /* a word that is in the vocabulary is taken without merging */
    bool fuse_unknown;  /* a run of unknown characters is one token */
    int32_t unknown;    /* -1: unknown characters are dropped */

    int32_t byte_tokens[256]; /* -1 where the vocabulary has none */
    struct tk_bpe_merge *merges;
    size_t n_merge_slots;
    uint32_t *token_ranks; /* by id; only with scores */
    bool ends_part[256];   /* no token joins this byte to a space mark after it */
} tk_bpe;

/* Memory that one thread reuses from word to word. Start from {0}. */
typedef struct {
    struct tk_bpe_symbol *symbols;
    uint64_t *queue;
    size_t symbol_capacity, queue_capacity, queue_size;
} tk_bpe_scratch;

/* Finds the token of each byte. With byte fallback, it makes those TK_TOKEN_BYTE. */
void tk_bpe_find_bytes(tk_bpe *bpe, tk_vocab *vocab);

/* Gives the two spellings of merge `index`, where 0 is the best. False if it is not a pair. */
typedef bool (*tk_merge_reader)(const void *list, size_t index, tk_spelling pair[2]);
tk_status tk_bpe_read_merges(tk_bpe *bpe, const tk_vocab *vocab, tk_merge_reader read, const void *list, size_t count,
                             tk_error *err);

/* Splits a merge that is written as one line, with a space between its halves. */
bool tk_bpe_split_merge(const char *line, size_t size, tk_spelling pair[2]);

tk_status tk_bpe_reserve_scores(tk_bpe *bpe, const tk_vocab *vocab, tk_error *err);
void tk_bpe_set_score(tk_bpe *bpe, int32_t id, float score);

/* SentencePiece takes a whole text as one word. Once the rest is set, this finds where such a word can be merged in
 * parts, with the same result in less time and memory. */
void tk_bpe_find_parts(tk_bpe *bpe, const tk_vocab *vocab);

void tk_bpe_free(tk_bpe *bpe);
void tk_bpe_scratch_free(tk_bpe_scratch *scratch);

/* Appends the tokens of a word of 1 to INT32_MAX bytes, in O(n log n) steps. False if memory ran out. */
bool tk_bpe_encode(const tk_bpe *bpe, const tk_vocab *vocab, const char *word, size_t size, tk_bpe_scratch *scratch,
                   tk_tokens *out);

bool tk_tokens_push(tk_tokens *tokens, int32_t id); /* false if memory ran out */

#endif
