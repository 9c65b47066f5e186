/* Where in a prompt to keep a state that cannot be cut back: a recurrent one, or a window. A later prompt can start
 * only from a place where one was kept. Each costs memory, so they go where prompts usually part. */
#ifndef TK_SNAPSHOT_POINTS_H
#define TK_SNAPSHOT_POINTS_H

#include "engine/sequence.h"
#include "text/tokenizer.h"

enum { TK_SNAPSHOT_GAP = 16 }; /* fewer tokens than this are computed again sooner than kept */

/* Positions just after an end-of-turn token; 0 where a prompt has too few. */
typedef struct {
    int first;       /* after the system prompt, which other conversations share */
    int before_last; /* before the last message, which may be edited */
    int last;        /* before the reply, which the next turn may spell otherwise */
    int image;       /* and one just after the last image, about which another question may follow */
} tk_message_ends;

tk_message_ends tk_find_message_ends(const tk_tokenizer *tokenizer, const int32_t *tokens, int n_tokens);

typedef struct {
    int n_tokens;
    tk_message_ends ends;
    int parting;    /* where it leaves an earlier prompt */
    int done, kept; /* the tokens computed so far, and those up to the last snapshot */
} tk_prompt_progress;

/* The next position for a snapshot, past `done` and short of the prompt's end; or 0. */
int tk_next_snapshot(const tk_prompt_progress *prompt);

/* For window layers: pins those places and the prompt's end, in place of the sequence's earlier pins. A window is kept
 * as the pass goes by, so no pass has to end there. */
void tk_pin_snapshot_points(tk_sequence *sequence, const tk_prompt_progress *prompt);

#endif
