/* Finds how far a cache can take a sequence with window layers: to the longest prefix whose window is there too. */
#ifndef TK_WINDOW_SEARCH_H
#define TK_WINDOW_SEARCH_H

#include "engine/sequence.h"

typedef struct {
    const tk_sequence *sequence;
    int length;    /* the best so far */
    int first_row; /* of the unbroken run of window rows that the search is in */
} tk_window_search;

/* Rows before its `first_row` cannot matter. */
static inline tk_window_search tk_window_search_begin(const tk_sequence *sequence)
{
    return (tk_window_search){sequence, 0, tk_kv_window_start(tk_sequence_shape(sequence), sequence->length)};
}

/* Whether the sequence has a full row's window pages already. */
static inline bool tk_window_is_held(const tk_sequence *sequence, int row)
{
    return row < sequence->length / TK_PAGE_TOKENS && tk_sequence_holds_window(sequence, row);
}

/* Takes in the next row, whose first n_tokens the cache has in every part. */
static inline void tk_window_search_add(tk_window_search *search, int row, int n_tokens)
{
    if (tk_window_is_held(search->sequence, row)) n_tokens = TK_PAGE_TOKENS;
    const int length = row * TK_PAGE_TOKENS + n_tokens;
    if (tk_kv_window_start(tk_sequence_shape(search->sequence), length) >= search->first_row) search->length = length;
    if (n_tokens < TK_PAGE_TOKENS) search->first_row = row + 1;
}

#endif
