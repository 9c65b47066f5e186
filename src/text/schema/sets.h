/* Enforces uniqueItems. A grammar cannot remember what was written, so this follows the text beside it, and rules out
 * the bytes that would repeat an item of a set (an array with uniqueItems) or leave no way to avoid that. */
#ifndef TK_SCHEMA_SETS_H
#define TK_SCHEMA_SETS_H

#include "text/schema/match.h"
#include "text/tokenizer.h"

typedef struct tk_sets tk_sets;

/* The cache must outlive it, and takes its failures. NULL if memory ran out. */
tk_sets *tk_sets_create(tk_match_cache *cache);
void tk_sets_destroy(tk_sets *sets);

/* Follows the byte that is read in `state`. False if it repeats an item. */
bool tk_sets_read(tk_sets *sets, tk_match_state state, uint8_t byte);

/* Removes from `tokens`, which the grammar allows in `state`, those that the sets rule out. */
void tk_sets_filter(tk_sets *sets, tk_match_state state, const tk_tokenizer *tokenizer, uint64_t *tokens);

#endif
