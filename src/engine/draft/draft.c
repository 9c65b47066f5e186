#include "engine/draft/draft.h"

#include "base/memory.h"
#include "base/util.h"

enum {
    HASH_BITS = 14,
    SHORTEST_MATCH = 2, /* tokens that are hashed */
    LONGEST_MATCH = 32, /* past this, a longer match says no more */
    MOST_CANDIDATES = 32,
    N_CLASSES = 8,
};

#define WORTHWHILE_GAIN 1.1
#define PRIOR_WEIGHT 4.0      /* as so many tokens or guesses seen */
#define PRIOR_GUESS_COST 0.25 /* of a plain pass: a CPU multiplies about four rows in the time it reads the weights */
#define FADING 0.98

/* A ratio of two sums in which older terms fade. */
typedef struct {
    double part, whole;
} tally;

struct tk_drafter {
    int32_t *tokens;
    int n_known;

    /* Chains of the places that follow the same two tokens, latest first; 0 ends one. */
    int heads[1 << HASH_BITS];
    int *earlier;
    int n_indexed;

    int source, match; /* the `match` tokens before `source` are the last ones too; 0 for none */
    tally right[N_CLASSES];
    tally plain_seconds, guess_cost;
};

static void count(tally *sums, double part, double whole)
{
    *sums = (tally){sums->part * FADING + part, sums->whole * FADING + whole};
}

static double estimate(tally sums, double prior)
{
    return (sums.part + prior * PRIOR_WEIGHT) / (sums.whole + PRIOR_WEIGHT);
}

static int class_of(int match)
{
    static const int ends[N_CLASSES - 1] = {3, 4, 5, 7, 10, 16, LONGEST_MATCH};
    int index = 0;
    while (index < N_CLASSES - 1 && match >= ends[index]) index++;
    return index;
}

static double odds(const tk_drafter *drafter, int match)
{
    static const double priors[N_CLASSES] = {0.2, 0.3, 0.45, 0.55, 0.7, 0.8, 0.9, 0.95};
    return estimate(drafter->right[class_of(match)], priors[class_of(match)]);
}

tk_status tk_drafter_create(int32_t *tokens, int capacity, tk_drafter **out, tk_error *err)
{
    tk_drafter *drafter = tk_calloc(1, sizeof *drafter);
    if (drafter) drafter->earlier = tk_calloc((size_t)capacity, sizeof *drafter->earlier);
    if (!drafter || !drafter->earlier) {
        tk_drafter_destroy(drafter);
        *out = NULL;
        return tk_fail_memory(err, "starting a reply");
    }
    drafter->tokens = tokens;
    drafter->n_indexed = SHORTEST_MATCH;
    *out = drafter;
    return TK_OK;
}

void tk_drafter_destroy(tk_drafter *drafter)
{
    if (!drafter) return;
    tk_free(drafter->earlier);
    tk_free(drafter);
}

static int *chain_before(tk_drafter *drafter, int place)
{
    const uint64_t pair = (uint64_t)(uint32_t)drafter->tokens[place - 2] << 32 | (uint32_t)drafter->tokens[place - 1];
    return &drafter->heads[pair * 0x9e3779b97f4a7c15 >> (64 - HASH_BITS)];
}

static void consider(tk_drafter *drafter, int place)
{
    const int32_t *tokens = drafter->tokens;
    int match = 0;
    while (match < TK_MIN(place, LONGEST_MATCH) && tokens[place - 1 - match] == tokens[drafter->n_known - 1 - match])
        match++;
    if (match < SHORTEST_MATCH || match <= drafter->match) return;
    drafter->source = place;
    drafter->match = match;
}

void tk_drafter_advance(tk_drafter *drafter, int n_known)
{
    /* A passage that is being copied keeps its place, even where a later one matches as far back as is compared. */
    int followed = 0;
    if (drafter->match && n_known == drafter->n_known + 1) {
        const bool was_right = drafter->tokens[drafter->source] == drafter->tokens[n_known - 1];
        count(&drafter->right[class_of(drafter->match)], was_right, 1);
        followed = drafter->source + 1;
    }
    for (; drafter->n_indexed < n_known; drafter->n_indexed++) {
        int *head = chain_before(drafter, drafter->n_indexed);
        drafter->earlier[drafter->n_indexed] = *head;
        *head = drafter->n_indexed;
    }
    drafter->n_known = n_known;
    drafter->match = 0;
    if (n_known < SHORTEST_MATCH) return;
    consider(drafter, followed);
    for (int place = *chain_before(drafter, n_known), tried = 0; place && tried < MOST_CANDIDATES; tried++) {
        consider(drafter, place);
        place = drafter->earlier[place];
    }
}

int tk_drafter_guess(tk_drafter *drafter, int most)
{
    if (!drafter->match || !drafter->plain_seconds.part) return 0;
    const double cost = estimate(drafter->guess_cost, PRIOR_GUESS_COST);
    double all_right = 1, expected_tokens = 1, best_gain = WORTHWHILE_GAIN;
    int best = 0;
    for (int n = 1; n <= TK_MIN(most, TK_MAX_DRAFT); n++) {
        all_right *= odds(drafter, drafter->match + n - 1);
        expected_tokens += all_right;
        const double gain = expected_tokens / (1 + cost * n);
        if (gain < best_gain) continue;
        best_gain = gain;
        best = n;
    }
    /* In order, so that a source that runs into the guesses repeats them. */
    for (int i = 0; i < best; i++) drafter->tokens[drafter->n_known + i] = drafter->tokens[drafter->source + i];
    return best;
}

/* The price fades in plain passes too, or one slow moment would end all guessing. */
void tk_drafter_time(tk_drafter *drafter, int n_guesses, double seconds)
{
    tally *plain = &drafter->plain_seconds;
    if (!n_guesses) count(plain, seconds, 1);
    const double extra = n_guesses ? TK_MAX(seconds * plain->whole / plain->part - 1, 0) : 0;
    count(&drafter->guess_cost, extra, n_guesses);
}
