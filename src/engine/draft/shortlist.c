/* The list has the first tokens, which BPE makes the commonest; those of the text so far; and each region of the
 * vocabulary from which the text keeps drawing new ones. While that still misses many, as early in a Chinese
 * text, the whole vocabulary is scored. */
#include "engine/draft/shortlist.h"

#include <math.h>

#include "base/memory.h"
#include "base/util.h"
#include "kernel/layout.h"

enum {
    COMMON_BLOCKS = 32768 / TK_COLUMN_STEP,
    REGION_BLOCKS = 2048 / TK_COLUMN_STEP,
    RECENT_TOKENS = 4096, /* of a prompt */
    LEAST_NEWCOMERS = 3,
    TOKENS_PER_NEWCOMER = 200, /* a region costs a guess about as much as missing one token in this many */
};

#define FADING 0.97
#define MOST_MISSED \
    0.12 /* of the latest tokens; English and code miss 2 to 5% in Qwen3.5's and Gemma 4's vocabularies */

struct tk_shortlist {
    int n_vocab, n_blocks, n_listed;
    int n_read, n_counted; /* where it has come to in the text, and how much of that it has looked at */
    double missed;
    bool is_whole;
    int *is_listed, *n_newcomers;
    int listed[];
};

static void list_blocks(tk_shortlist *list, int first, int count)
{
    for (int block = first; block < TK_MIN(first + count, list->n_blocks); block++) list->is_listed[block] = true;
    list->n_listed = 0; /* to be gathered again */
}

tk_shortlist *tk_shortlist_create(int n_vocab)
{
    const int n_blocks = TK_CEIL_DIV(n_vocab, TK_COLUMN_STEP);
    const size_t n_ints = 2 * (size_t)n_blocks + (size_t)TK_CEIL_DIV(n_blocks, REGION_BLOCKS);
    tk_shortlist *list = tk_calloc(1, sizeof *list + n_ints * sizeof(int));
    if (!list) return NULL;
    list->n_vocab = n_vocab;
    list->n_blocks = n_blocks;
    list->is_listed = list->listed + n_blocks;
    list->n_newcomers = list->is_listed + n_blocks;
    list_blocks(list, 0, COMMON_BLOCKS);
    return list;
}

tk_logit_blocks tk_shortlist_update(tk_shortlist *list, const int32_t *tokens, int n_tokens)
{
    list->n_read = TK_MAX(list->n_read, n_tokens - RECENT_TOKENS);
    list->n_counted += n_tokens - list->n_read;
    for (; list->n_read < n_tokens; list->n_read++) {
        const int32_t token = tokens[list->n_read];
        list->missed *= FADING;
        if (token < 0 || token >= list->n_vocab || list->is_listed[token / TK_COLUMN_STEP]) continue;
        const int block = token / TK_COLUMN_STEP, region = block / REGION_BLOCKS;
        list_blocks(list, block, 1);
        list->missed += 1 - FADING;
        if (++list->n_newcomers[region] >= TK_MAX(LEAST_NEWCOMERS, list->n_counted / TOKENS_PER_NEWCOMER))
            list_blocks(list, region * REGION_BLOCKS, REGION_BLOCKS);
    }
    if (list->is_whole != (list->missed > MOST_MISSED)) list->n_listed = 0;
    list->is_whole = list->missed > MOST_MISSED;
    const bool is_stale = list->n_listed == 0;
    for (int block = 0; is_stale && block < list->n_blocks; block++)
        if (list->is_whole || list->is_listed[block]) list->listed[list->n_listed++] = block;
    return (tk_logit_blocks){list->listed, list->n_listed};
}

void tk_shortlist_ban_others(const tk_shortlist *list, float *logits, int n_logits)
{
    for (int i = 0, token = 0; i <= list->n_listed; i++) {
        const int end = i < list->n_listed ? list->listed[i] * TK_COLUMN_STEP : n_logits;
        for (; token < end; token++) logits[token] = -INFINITY;
        token = TK_MIN(end + TK_COLUMN_STEP, list->n_vocab);
    }
}
