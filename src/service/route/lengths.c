#include "service/route/lengths.h"

#include <limits.h>
#include <stdint.h>

#include "base/util.h"

enum { FIRST_GUESS = 128 };

void tk_lengths_add(tk_lengths *lengths, int tokens, bool cut)
{
    /* Knowing no more of a reply than how far it got, the median guess is as far again. */
    lengths->tokens[lengths->next] = cut ? 2 * TK_MIN(tokens, INT_MAX / 2) : tokens;
    lengths->next = (lengths->next + 1) % TK_RECENT_LENGTHS;
    lengths->count = TK_MIN(lengths->count + 1, TK_RECENT_LENGTHS);
}

int tk_lengths_expect(const tk_lengths *lengths, int cap)
{
    if (cap < 0) cap = INT_MAX;
    if (lengths->count == 0) return TK_MIN(cap, FIRST_GUESS);
    int64_t sum = lengths->count / 2;
    for (int i = 0; i < lengths->count; i++) sum += TK_MIN(lengths->tokens[i], cap);
    return (int)(sum / lengths->count);
}
