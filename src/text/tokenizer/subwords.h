/* One word to tokens without merging, as encoders' tokenizers do it: WordPiece takes the longest token again and again,
 * and Unigram takes the tokens whose scores have the highest sum. */
#ifndef TK_TOKENIZER_SUBWORDS_H
#define TK_TOKENIZER_SUBWORDS_H

#include "text/tokenizer.h"
#include "text/tokenizer/vocab.h"

#define TK_SUBWORD_MAX_BYTES 256    /* a longer token is never matched */
#define TK_WORDPIECE_CHARACTERS 100 /* the usual most in a word */

/* Start from {0}, which leaves words to BPE. */
typedef struct {
    enum { TK_SUBWORDS_NONE, TK_WORDPIECE, TK_UNIGRAM } kind;
    int32_t unknown;
    size_t longest_bytes;

    const char *start_mark, *continuation_mark; /* WordPiece: static; what comes first in such a token's spelling */
    size_t max_characters;                      /* WordPiece: a longer word is unknown */

    float *scores; /* Unigram: by id */
    double unknown_score;
} tk_subwords;

/* Memory that one thread reuses from word to word. Start from {0}, and release `paths` with tk_free(). */
typedef struct {
    struct tk_subword_path *paths;
    size_t capacity;
} tk_subwords_scratch;

/* Call it once the vocabulary's kinds, `unknown` and any scores are final. */
tk_status tk_subwords_finish(tk_subwords *subwords, const tk_vocab *vocab, tk_error *err);

/* Appends the tokens of a word that is not empty. False if memory ran out. */
bool tk_subwords_encode(const tk_subwords *subwords, const tk_vocab *vocab, tk_spelling word,
                        tk_subwords_scratch *scratch, tk_tokens *out);

#endif
