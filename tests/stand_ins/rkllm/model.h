/* The stand-in's model: a vocabulary, and a next token that depends on every token held. Its file is text:
 *
 *     VOCABULARY END_TOKEN MAX_CONTEXT REPLY_TOKENS MICROSECONDS_A_TOKEN
 *     then for each token: SPELLING_IN_HEX SUCCESSOR MAY_BE_DRAWN
 *
 * A token with a successor (not -1) is always followed by it. Otherwise a reply ends after REPLY_TOKENS, and until then
 * the FNV-1a hash of the context draws a token. */
#ifndef STAND_IN_MODEL_H
#define STAND_IN_MODEL_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_VOCABULARY = 512, MAX_SPELLING = 128, MAX_CONTEXT = 8192 };

typedef struct {
    int n_vocab, end_token, max_context, reply_tokens, token_us;
    char spellings[MAX_VOCABULARY][MAX_SPELLING];
    int successors[MAX_VOCABULARY], drawn[MAX_VOCABULARY], n_drawn;
} model;

bool model_read(model *out, const char *path);
int32_t model_next(const model *self, const int32_t *held, int n_held, int n_made, bool may_end);

#endif
