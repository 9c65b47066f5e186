/* A sequence as the forward pass sees it: its tokens, and the pages that hold its state (model/state/layers.h).
 *
 * A sequence can go on only from a length at which every layer's state is held. With full layers alone, any length
 * will do. Window layers give back their old pages, except those that the snapshot or a pin needs. Recurrent layers
 * have a state only at the sequence's end and at its snapshot. */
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

enum { TK_MAX_PINS = 12 };

struct tk_sequence {
    tk_engine *engine;
    struct {
        uint8_t **pages;        /* row after row */
        size_t count, capacity; /* of rows, and of pages */
    } kv;
    int pins[TK_MAX_PINS], n_pins;
    int32_t *tokens;
    size_t token_capacity;
    int length;
    int exact_length;  /* the leading tokens whose state has the CPU's own bits: no accelerator or K split made it */
    bool exact_only;   /* it takes no other state from the prefix cache */
    tk_prefix_id salt; /* it shares cached pages only with sequences that have the same */
    bool no_store;     /* its use of the prefix cache puts nothing on the disk */
    tk_hashed_pages hashed;

    /* The state is at `length`, except while pages are being adopted; truncating then goes back to it. */
    tk_held_state state, snapshot;
    tk_recurrent_state *next_state; /* the one that the coming pass writes */
    tk_held_state next_snapshot;    /* one that it writes on the way; or zero */
};

const tk_kv_shape *tk_sequence_shape(const tk_sequence *sequence);

static inline uint8_t **tk_sequence_row(const tk_sequence *sequence, int row)
{
    return sequence->kv.pages + (size_t)row * tk_sequence_shape(sequence)->n_parts;
}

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

/* Makes room for n_more tokens, copying a shared page, but takes no new window pages. Truncating to the present length
 * undoes it. */
tk_status tk_sequence_reserve(tk_sequence *sequence, int n_more, tk_error *err);

/* Before tokens [begin, end) of those are computed: takes their window pages, and gives back those left behind. */
tk_status tk_sequence_slide(tk_sequence *sequence, int begin, int end, tk_error *err);

size_t tk_sequence_pages_held(const tk_sequence *sequence); /* of keys and values */

/* How many pages the two would take from the pool, at most. */
size_t tk_sequence_pages_needed(const tk_sequence *sequence, int n_more);

/* Becomes a holder of `page`, as part 0 of its row `index`, and ends after that page's first n_tokens, of which n_exact
 * are exact. The pages before it must be full. On failure the sequence is as it was. */
tk_status tk_sequence_adopt(tk_sequence *sequence, int index, uint8_t *page, const int32_t *tokens, int n_tokens,
                            int n_exact, tk_error *err);

/* The same for a window page of a row that it has. The page covers all of the sequence's tokens in that row. */
void tk_sequence_adopt_window(tk_sequence *sequence, int row, int part, uint8_t *page, int n_exact);

/* Whether it has all window pages of a row. */
bool tk_sequence_holds_window(const tk_sequence *sequence, int row);

/* Keeps the window pages that it takes to go on from `length`, or from up to a page before it. The sequence need not
 * have come so far yet. Pins past TK_MAX_PINS are ignored, and all are dropped when pages run short. */
void tk_sequence_pin(tk_sequence *sequence, int length);
void tk_sequence_unpin(tk_sequence *sequence);                    /* also what the snapshot pins */
bool tk_sequence_is_pinned(const tk_sequence *sequence, int row); /* by a pin or by the snapshot */

/* Lets the sequence be cut back to its present length, in place of any earlier snapshot. */
void tk_sequence_snapshot(tk_sequence *sequence);

/* Has the next pass, which must run on the CPU and add more than `n_tokens`, take the snapshot after that many. Without
 * the memory for it, it does nothing. */
void tk_sequence_snapshot_ahead(tk_sequence *sequence, int n_tokens);
void tk_sequence_forget_snapshot(tk_sequence *sequence);

/* Becomes a holder of the recurrent state that follows all of its tokens. */
void tk_sequence_adopt_state(tk_sequence *sequence, tk_recurrent_state *state, bool is_exact);

/* Appends tokens whose state a pass has written. */
void tk_sequence_commit(tk_sequence *sequence, const int32_t *tokens, int n_tokens, bool exact);

#endif
