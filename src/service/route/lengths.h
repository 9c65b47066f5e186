/* How long a reply will be, from the recent ones: a request gives only a cap. */
#ifndef TK_LENGTHS_H
#define TK_LENGTHS_H

#include <stdbool.h>

#define TK_RECENT_LENGTHS 64

/* Start from {0}. */
typedef struct {
    int tokens[TK_RECENT_LENGTHS];
    int count, next;
} tk_lengths;

/* `cut` means that the reply ended at its cap, so that it would have been longer. */
void tk_lengths_add(tk_lengths *lengths, int tokens, bool cut);

/* The mean of the recent lengths, each limited to `cap`: latency is nearly linear in the length, so the mean gives its
 * expectation. A negative cap is none. */
int tk_lengths_expect(const tk_lengths *lengths, int cap);

#endif
