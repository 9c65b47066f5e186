/* A vocabulary as a trie, so that tokens with a common start are tried against a grammar together. Immutable. */
#ifndef TK_SCHEMA_TOKEN_TRIE_H
#define TK_SCHEMA_TOKEN_TRIE_H

#include "text/schema/match.h"
#include "text/tokenizer.h"

typedef struct tk_token_trie tk_token_trie;

/* Holds the tokens that add text to a reply: not those that end a turn, nor control tokens other than the `shown`. */
tk_status tk_token_trie_create(const tk_tokenizer *tokenizer, const int32_t *shown, size_t n_shown, tk_token_trie **out,
                               tk_error *err);
void tk_token_trie_destroy(tk_token_trie *trie);

/* A set of tokens is this many words: token i is bit i % 64 of word i / 64. */
size_t tk_token_trie_set_words(const tk_token_trie *trie);

/* Fills the set with the tokens that may follow `state`, including those that end a turn if the text may end there. */
void tk_token_trie_allowed(const tk_token_trie *trie, tk_match_cache *cache, tk_match_state state, uint64_t *set);

/* The longest token that `text` starts with, or -1. */
int32_t tk_token_trie_longest(const tk_token_trie *trie, const char *text);

#endif
