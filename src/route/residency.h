/* What one back end's prefix cache is believed to hold: its last conversations, newest first, as hashes. How many of
 * them it keeps is learnt from its replies. Nothing here allocates. */
#ifndef TK_RESIDENCY_H
#define TK_RESIDENCY_H

#include <stdint.h>

#include "route/spec.h"

#define TK_MAX_MARKS 384

/* Hashes of a prompt's prefixes: every 16 tokens, and from 1,024 tokens on at most 3% apart, up to a million. */
typedef struct {
    int n_tokens, n_marks;
    uint32_t marks[TK_MAX_MARKS];
} tk_digest;

void tk_digest_make(const int32_t *tokens, int n_tokens, tk_digest *out);

typedef struct {
    tk_digest prompt;
    uint64_t stem; /* the hash of what the conversation's next prompt will start with */
    uint64_t id;
    int reply_tokens;
} tk_resident;

typedef struct {
    bool whole_only;
    int depth; /* the newest this many are believed held; the others are remembered in case they prove to be */
    int count;
    uint8_t order[TK_MAX_CONVERSATIONS]; /* indexes into `residents`, newest first; the free ones follow */
    tk_resident residents[TK_MAX_CONVERSATIONS];
    uint64_t last_id;
} tk_residency;

typedef struct {
    int tokens;
    int position; /* in the order; -1 if nothing matches */
    bool continues;
} tk_match;

typedef struct {
    tk_match held, remembered; /* the best within the depth, and the best of all */
} tk_lookup;

void tk_residency_init(tk_residency *cache, int conversations, bool whole_only);
void tk_residency_clear(tk_residency *cache);

tk_lookup tk_residency_look_up(const tk_residency *cache, const int32_t *tokens, const tk_digest *digest);

/* Records a request as it is sent, since those sent later will run later. Returns its id, which is never 0. */
uint64_t tk_residency_add(tk_residency *cache, const int32_t *tokens, const tk_digest *digest, const tk_lookup *lookup);

/* Both ignore an id that is gone. */
void tk_residency_set_reply(tk_residency *cache, uint64_t id, int reply_tokens);
void tk_residency_remove(tk_residency *cache, uint64_t id);

/* Takes in how many tokens the back end really reused for the request that had this lookup. */
void tk_residency_correct(tk_residency *cache, const tk_lookup *lookup, int reused_tokens);

#endif
