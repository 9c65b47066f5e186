#include "engine/draft/lookup.h"

#include "base/memory.h"
#include "base/util.h"

enum {
    HASH_BITS = 14,
    SHORTEST_MATCH = 2, /* tokens that are hashed */
    LONGEST_MATCH = 32, /* past this, a longer match says no more */
    MOST_CANDIDATES = 32,
};

typedef struct {
    tk_guess_source source;
    int distance; /* how far back the last guess was copied from */

    /* Chains of the places that follow the same two tokens, latest first; 0 ends one. */
    int n_indexed;
    int heads[1 << HASH_BITS];
    int earlier[];
} lookup;

/* The `length` tokens before `place` are the text's last ones too. */
typedef struct {
    int place, length;
} match;

static int *chain_before(lookup *self, const int32_t *tokens, int place)
{
    const uint64_t pair = (uint64_t)(uint32_t)tokens[place - 2] << 32 | (uint32_t)tokens[place - 1];
    return &self->heads[pair * 0x9e3779b97f4a7c15 >> (64 - HASH_BITS)];
}

static void consider(const tk_guess_context *context, int place, match *best)
{
    const int32_t *tokens = context->tokens;
    int length = 0;
    while (length < TK_MIN(place, LONGEST_MATCH) &&
           tokens[place - 1 - length] == tokens[context->n_tokens - 1 - length])
        length++;
    if (length > best->length) *best = (match){place, length};
}

static int grade_of(int length)
{
    static const int ends[TK_GUESS_GRADES - 1] = {3, 4, 5, 7, 10, 16, LONGEST_MATCH};
    int grade = 0;
    while (grade < TK_GUESS_GRADES - 1 && length >= ends[grade]) grade++;
    return grade;
}

static bool guess(tk_guess_source *source, const tk_guess_context *context, tk_guess *out)
{
    lookup *self = (lookup *)source;
    if (context->n_tokens < SHORTEST_MATCH) return false;
    for (; self->n_indexed < context->n_known; self->n_indexed++) {
        int *head = chain_before(self, context->tokens, self->n_indexed);
        self->earlier[self->n_indexed] = *head;
        *head = self->n_indexed;
    }
    /* A passage that is being copied keeps its place, even where a later one matches as far back as is compared. */
    match best = {0};
    if (self->distance) consider(context, context->n_tokens - self->distance, &best);
    int place = *chain_before(self, context->tokens, context->n_tokens);
    for (int tried = 0; place && tried < MOST_CANDIDATES; tried++, place = self->earlier[place])
        consider(context, place, &best);
    if (best.length < SHORTEST_MATCH || context->tokens[best.place] < 0) return false; /* which is an image's */
    self->distance = context->n_tokens - best.place;
    *out = (tk_guess){context->tokens[best.place], grade_of(best.length)};
    return true;
}

static void destroy(tk_guess_source *source)
{
    tk_free(source);
}

tk_guess_source *tk_lookup_create(int capacity)
{
    static const tk_guess_methods methods = {{0.2, 0.3, 0.45, 0.55, 0.7, 0.8, 0.9, 0.95}, NULL, guess, destroy};
    lookup *self = tk_calloc(1, sizeof *self + (size_t)capacity * sizeof *self->earlier);
    if (!self) return NULL;
    self->source.methods = &methods;
    self->n_indexed = SHORTEST_MATCH;
    return &self->source;
}
