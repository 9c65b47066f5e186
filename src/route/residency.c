#include "route/residency.h"

#include <string.h>

#define XXH_INLINE_ALL /* the pieces hashed are short, so a call would cost as much as the work */
#include <xxhash.h>

#include "base/util.h"

enum {
    FIRST_SPACING = 16,
    MARKS_PER_DOUBLING = 32,
    /* A template may end its prompt with tokens that the next turn lacks, such as <think>. */
    UNSTABLE_TOKENS = 4,
    /* Less than this proves nothing: caches keep whole pages, and another template counts a little differently. */
    LEAST_EVIDENCE_TOKENS = 96,
};

/* The tokens that the first `n_marks` marks cover. */
static int covered_by(int n_marks)
{
    if (n_marks <= 2 * MARKS_PER_DOUBLING) return n_marks * FIRST_SPACING;
    return (MARKS_PER_DOUBLING + n_marks % MARKS_PER_DOUBLING) * FIRST_SPACING << (n_marks / MARKS_PER_DOUBLING - 1);
}

static uint64_t hash_between(const int32_t *tokens, int begin, int end)
{
    return XXH3_64bits(tokens + begin, (size_t)(end - begin) * sizeof *tokens);
}

void tk_digest_make(const int32_t *tokens, int n_tokens, tk_digest *out)
{
    uint64_t chain = 0;
    int n = 0;
    for (; n < TK_MAX_MARKS && covered_by(n + 1) <= n_tokens; n++) {
        chain = (chain ^ hash_between(tokens, covered_by(n), covered_by(n + 1))) * 0x9e3779b97f4a7c15U;
        out->marks[n] = (uint32_t)(chain >> 32);
    }
    out->n_tokens = n_tokens;
    out->n_marks = n;
}

/* Each mark depends on all before it, so one comparison settles this. */
static bool share_marks(const tk_digest *a, const tk_digest *b, int count)
{
    return count == 0 || (count <= a->n_marks && count <= b->n_marks && a->marks[count - 1] == b->marks[count - 1]);
}

/* The marks that both have; `least` if they have no more than that. */
static int shared_marks(const tk_digest *a, const tk_digest *b, int least)
{
    if (!share_marks(a, b, least + 1)) return least;
    int low = least + 1, high = TK_MIN(a->n_marks, b->n_marks);
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        if (share_marks(a, b, middle))
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static int stem_tokens(const tk_digest *prompt)
{
    return prompt->n_tokens > 2 * UNSTABLE_TOKENS ? prompt->n_tokens - UNSTABLE_TOKENS : prompt->n_tokens;
}

static int stem_marks(const tk_digest *prompt)
{
    return prompt->n_marks - (covered_by(prompt->n_marks) > stem_tokens(prompt));
}

/* Of what lies between the prompt's marks and the end of its stem, in `tokens`. */
static uint64_t hash_stem(const tk_digest *prompt, const int32_t *tokens)
{
    return hash_between(tokens, covered_by(stem_marks(prompt)), stem_tokens(prompt));
}

void tk_residency_init(tk_residency *cache, int conversations, bool whole_only)
{
    cache->whole_only = whole_only;
    cache->depth = conversations;
    cache->count = 0;
    cache->last_id = 0;
    for (int i = 0; i < TK_MAX_CONVERSATIONS; i++) cache->order[i] = (uint8_t)i;
}

void tk_residency_clear(tk_residency *cache)
{
    cache->count = 0;
}

tk_lookup tk_residency_look_up(const tk_residency *cache, const int32_t *tokens, const tk_digest *digest)
{
    tk_lookup found = {.held.position = -1, .remembered.position = -1};
    int most_marks = 0;
    for (int position = 0; position < cache->count; position++) {
        const tk_resident *resident = &cache->residents[cache->order[position]];
        const tk_digest *held = &resident->prompt;
        const bool continues = digest->n_tokens >= held->n_tokens + cache->whole_only &&
                               share_marks(held, digest, stem_marks(held)) && hash_stem(held, tokens) == resident->stem;
        if (!cache->whole_only) most_marks = shared_marks(held, digest, most_marks);
        const int shared = continues ? held->n_tokens + resident->reply_tokens : covered_by(most_marks);
        const int reused = TK_MIN(shared, digest->n_tokens - 1); /* the last token gives the logits */
        if (reused > found.remembered.tokens) found.remembered = (tk_match){reused, position, continues};
        if (position < cache->depth) found.held = found.remembered;
    }
    return found;
}

static void move(tk_residency *cache, int from, int to)
{
    const uint8_t index = cache->order[from];
    if (from > to)
        memmove(cache->order + to + 1, cache->order + to, (size_t)(from - to));
    else
        memmove(cache->order + from, cache->order + from + 1, (size_t)(to - from));
    cache->order[to] = index;
}

uint64_t tk_residency_add(tk_residency *cache, const int32_t *tokens, const tk_digest *digest, const tk_lookup *lookup)
{
    const bool replaces = lookup->remembered.continues;
    if (!replaces && cache->count < TK_MAX_CONVERSATIONS) cache->count++;
    move(cache, replaces ? lookup->remembered.position : cache->count - 1, 0);
    tk_resident *resident = &cache->residents[cache->order[0]];
    resident->prompt = *digest;
    resident->stem = hash_stem(digest, tokens);
    resident->reply_tokens = 0;
    return resident->id = ++cache->last_id;
}

static int position_of(const tk_residency *cache, uint64_t id)
{
    for (int position = 0; position < cache->count; position++)
        if (cache->residents[cache->order[position]].id == id) return position;
    return -1;
}

void tk_residency_set_reply(tk_residency *cache, uint64_t id, int reply_tokens)
{
    const int position = position_of(cache, id);
    if (position >= 0) cache->residents[cache->order[position]].reply_tokens = reply_tokens;
}

void tk_residency_remove(tk_residency *cache, uint64_t id)
{
    const int position = position_of(cache, id);
    if (position >= 0) move(cache, position, --cache->count);
}

void tk_residency_correct(tk_residency *cache, const tk_lookup *lookup, int reused_tokens)
{
    const int held = lookup->held.tokens, remembered = lookup->remembered.tokens;
    if (remembered - held >= LEAST_EVIDENCE_TOKENS && reused_tokens > (held + remembered) / 2)
        cache->depth = TK_MAX(cache->depth, lookup->remembered.position + 1);
    else if (held - reused_tokens >= LEAST_EVIDENCE_TOKENS && reused_tokens < held / 2)
        cache->depth = TK_MIN(cache->depth, lookup->held.position);
}
