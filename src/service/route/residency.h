/* What one back end's prefix cache is believed to hold: its last conversations, newest first, as checksums. How many of
 * them it keeps is learnt from its replies. Nothing here allocates. */
#ifndef TK_RESIDENCY_H
#define TK_RESIDENCY_H

#include <stdint.h>

#include "service/backend/spec.h"

#define TK_MAX_MARKS 384

/* A prompt, as its text or its token ids: routing need not wait for the tokenizer. */
typedef struct {
    const void *bytes;
    size_t size_bytes;
    int n_tokens;   /* may be an estimate */
    uint64_t owner; /* prompts of different owners never match, so a choice tells nothing of another's prompt */
} tk_route_prompt;

/* Checksums of a prompt's prefixes: every 64 bytes, and from 4 kB on at most 3% apart, up to 4 MB. */
typedef struct {
    tk_route_prompt prompt;
    int n_marks;
    uint32_t marks[TK_MAX_MARKS]; /* odd */
} tk_digest;

void tk_digest_make(const tk_route_prompt *prompt, tk_digest *out);

typedef struct {
    uint64_t id;
    uint64_t stem; /* the hash of the end of what the conversation's next prompt will start with */
    int size_bytes, n_marks;
    int stem_marks;     /* the marks before that end */
    uint32_t stem_mark; /* the last of them */
    uint32_t stem_end;  /* the end's last bytes, which mostly save hashing it */
    int reply_tokens;
    int exact_tokens; /* the leading ones that only:cpu computed */
} tk_resident;

typedef struct {
    bool whole_only;
    int depth; /* the newest this many are believed held; the others are remembered in case they prove to be */
    int count;
    uint8_t order[TK_MAX_CONVERSATIONS]; /* indexes into `residents`, newest first; the free ones follow */
    tk_resident residents[TK_MAX_CONVERSATIONS];
    /* By mark, then by resident, since a look-up compares one mark of them all. 0 past a resident's last. */
    uint32_t marks[TK_MAX_MARKS][TK_MAX_CONVERSATIONS];
    uint64_t last_id;
} tk_residency;

typedef struct {
    int tokens, exact_tokens;
    int position; /* in the order; -1 if nothing matches */
    bool continues;
} tk_match;

typedef struct {
    tk_match held, remembered; /* the best within the depth, and the best of all */
} tk_lookup;

/* `cache` starts as zeros. */
void tk_residency_init(tk_residency *cache, int conversations, bool whole_only);
void tk_residency_clear(tk_residency *cache);

/* `exact` is for the policy only:cpu, which reuses only its own work. */
tk_lookup tk_residency_look_up(const tk_residency *cache, const tk_digest *digest, bool exact);

/* Records a request as it is sent, since those sent later will run later. Returns its id, which is never 0. */
uint64_t tk_residency_add(tk_residency *cache, const tk_digest *digest, bool exact, const tk_lookup *lookup);

/* Both ignore an id that is gone. */
void tk_residency_set_reply(tk_residency *cache, uint64_t id, int reply_tokens);
void tk_residency_remove(tk_residency *cache, uint64_t id);

/* Takes in how many tokens the back end really reused for the request that had this lookup. */
void tk_residency_correct(tk_residency *cache, const tk_lookup *lookup, int reused_tokens);

#endif
