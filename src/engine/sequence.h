/* A sequence as the forward pass sees it: its tokens, and the pages that hold their keys and values. */
#ifndef TK_SEQUENCE_H
#define TK_SEQUENCE_H

#include "engine/cache/prefix_set.h"
#include "engine/engine.h"
#include "model/state/recurrent.h"

/* The recurrent state after a sequence's first `length` tokens. All zero at its start, and without such layers. */
typedef struct {
    tk_recurrent_state *of;
    int length;
    bool is_exact;
} tk_held_state;

/* The disk tier's id of a sequence's first pages, so that none is hashed again for each pass. Zero for none. */
typedef struct {
    tk_prefix_id id;
    int n_pages;
} tk_hashed_pages;

struct tk_sequence {
    tk_engine *engine;
    tk_kv_pages kv;
    int32_t *tokens;
    size_t token_capacity;
    int length;
    int exact_length;  /* the leading tokens whose state has the CPU's own bits: no accelerator or K split made it */
    bool exact_only;   /* it takes no other state from the prefix cache */
    tk_prefix_id salt; /* it shares cached pages only with sequences that have the same */
    bool no_store;     /* its use of the prefix cache puts nothing on the disk */
    tk_hashed_pages hashed;

    /* The state is at `length`, except while pages are being adopted; truncating then goes back to it. */
    tk_held_state state, mark;
    tk_recurrent_state *next_state; /* the one that the coming pass writes */
};

static inline int tk_common_tokens(const int32_t *a, const int32_t *b, int most)
{
    int count = 0;
    while (count < most && a[count] == b[count]) count++;
    return count;
}

/* How many of the first n_tokens of page `index` are exact. */
static inline int tk_sequence_exact_in_page(const tk_sequence *sequence, int index, int n_tokens)
{
    return TK_MIN(TK_MAX(sequence->exact_length - index * TK_PAGE_TOKENS, 0), n_tokens);
}

/* The same for the page in which its recurrent state lies, up to there: all of them only if the state is exact too. */
static inline int tk_sequence_exact_at_state(const tk_sequence *sequence)
{
    const int last = sequence->state.length - 1;
    return tk_sequence_exact_in_page(sequence, last / TK_PAGE_TOKENS, last % TK_PAGE_TOKENS + sequence->state.is_exact);
}

/* How many it may take of a cached page's first n_tokens, of which n_exact are exact. */
static inline int tk_sequence_usable(const tk_sequence *sequence, int n_tokens, int n_exact)
{
    return sequence->exact_only ? TK_MIN(n_tokens, n_exact) : n_tokens;
}

/* Makes the next n_more positions writable, copying a shared page. Truncating to the present length undoes it. */
tk_status tk_sequence_reserve(tk_sequence *sequence, int n_more, tk_error *err);

/* How many pages that would take from the pool. */
size_t tk_sequence_pages_needed(const tk_sequence *sequence, int n_more);

/* Becomes a holder of `page`, as its page `index`, and ends after that page's first n_tokens, of which n_exact are
 * exact. The pages before it must be full. On failure the sequence is as it was. */
tk_status tk_sequence_adopt(tk_sequence *sequence, int index, uint8_t *page, const int32_t *tokens, int n_tokens,
                            int n_exact, tk_error *err);

/* Lets a recurrent model's sequence be cut back to its present length, in place of any earlier mark. */
void tk_sequence_mark(tk_sequence *sequence);

/* Becomes a holder of the recurrent state that follows all of its tokens. */
void tk_sequence_adopt_state(tk_sequence *sequence, tk_recurrent_state *state, bool is_exact);

/* Appends tokens whose state a pass has written. */
void tk_sequence_commit(tk_sequence *sequence, const int32_t *tokens, int n_tokens, bool exact);

#endif
