#include "engine/draft/draft.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "engine/draft/lookup.h"

/* A reply is expected to go on for this many times the tokens that it has had. So one of a word or two does not wait
 * for a draft to read a long prompt. */
enum { LIKELY_GROWTH = 4 };

/* Guesses that are checked, one at the token that the check adds, and those for the next step. */
enum { LONGEST_CHAIN = 2 * TK_MAX_DRAFT + 1 };

#define PRIOR_WEIGHT 4.0 /* as so many guesses seen */
#define PRIOR_ODDS 0.7   /* of a source that takes time, before it has graded its guess */
#define FADING 0.98
#define IDLE_FADING 0.995 /* brings back a source that has been given up, about once in 25 tokens */
#define CAUTION 0.93      /* the share of a promised saving that is believed */
#define RUN_VALUE 2.0     /* in tokens: a right guess also keeps alive those that follow it */

/* A ratio of two sums in which older terms fade. */
typedef struct {
    double right, all;
} tally;

typedef struct {
    tk_guess_source *source;
    tally by_grade[TK_GUESS_GRADES], overall;
    tk_guess made[LONGEST_CHAIN]; /* at each place of the chain */
    bool has_made[LONGEST_CHAIN];
} record;

struct tk_drafter {
    int32_t *tokens;
    int capacity, n_at_start, n_known;
    record records[TK_MAX_GUESS_SOURCES];
    int n_sources;
    int32_t chain[LONGEST_CHAIN]; /* the last step's guesses, checked or not */
    double odds[LONGEST_CHAIN];   /* of each, if those before it are right */
    int n_chained, n_checked;
    bool is_ahead; /* the chain grew during its check */
};

tk_drafter *tk_drafter_create(int32_t *tokens, int n_known, int capacity)
{
    tk_drafter *drafter = tk_malloc(sizeof *drafter);
    if (!drafter) return NULL;
    *drafter = (tk_drafter){.capacity = capacity, .n_at_start = n_known, .n_known = n_known};
    drafter->tokens = tokens;
    tk_drafter_add_source(drafter, tk_lookup_create(capacity));
    return drafter;
}

void tk_drafter_destroy(tk_drafter *drafter)
{
    if (!drafter) return;
    for (int i = 0; i < drafter->n_sources; i++)
        drafter->records[i].source->methods->destroy(drafter->records[i].source);
    tk_free(drafter);
}

void tk_drafter_add_source(tk_drafter *drafter, tk_guess_source *source)
{
    assert(drafter->n_sources < TK_MAX_GUESS_SOURCES);
    if (source) drafter->records[drafter->n_sources++].source = source;
}

/* ---- Learning the odds */

static void count(tally *sums, bool is_right)
{
    *sums = (tally){sums->right * FADING + is_right, sums->all * FADING + 1};
}

static double estimate(tally sums, double prior)
{
    return (sums.right + prior * PRIOR_WEIGHT) / (sums.all + PRIOR_WEIGHT);
}

static bool is_free(const record *r)
{
    return !r->source->methods->cost_s;
}

/* The chain's first guesses have come true. */
static void shorten_chain(tk_drafter *drafter, int n_settled)
{
    const size_t n_left = (size_t)(drafter->n_chained -= n_settled);
    memmove(drafter->chain, drafter->chain + n_settled, n_left * sizeof *drafter->chain);
    memmove(drafter->odds, drafter->odds + n_settled, n_left * sizeof *drafter->odds);
    for (record *r = drafter->records; r < drafter->records + drafter->n_sources; r++) {
        memmove(r->made, r->made + n_settled, n_left * sizeof *r->made);
        memmove(r->has_made, r->has_made + n_settled, n_left * sizeof *r->has_made);
    }
}

/* A free source is asked about every token. Another is judged by the guesses that it made after right ones. */
static void learn(tk_drafter *drafter, int n_known)
{
    bool is_on_chain = true;
    for (int place = drafter->n_known, i = 0; place < n_known; place++, i++) {
        const int32_t token = drafter->tokens[place];
        const tk_guess_context context = {drafter->tokens, place, place, .n_to_come = 1};
        is_on_chain &= i < drafter->n_chained;
        for (record *r = drafter->records; r < drafter->records + drafter->n_sources; r++) {
            tk_guess guess = is_on_chain ? r->made[i] : (tk_guess){0};
            if (is_free(r) ? r->source->methods->guess(r->source, &context, &guess) : is_on_chain && r->has_made[i]) {
                count(&r->by_grade[guess.grade], guess.token == token);
                count(&r->overall, guess.token == token);
            } else {
                r->overall = (tally){r->overall.right * IDLE_FADING, r->overall.all * IDLE_FADING};
            }
        }
        is_on_chain = is_on_chain && drafter->chain[i] == token;
    }
    if (is_on_chain && drafter->is_ahead)
        shorten_chain(drafter, n_known - drafter->n_known);
    else
        drafter->n_chained = 0;
    drafter->n_known = n_known;
    drafter->is_ahead = false;
}

/* ---- Guessing */

/* Some guesses in a row. */
typedef struct {
    int length;
    double all_right;  /* the odds */
    double n_expected; /* of right ones */
} run;

static run extend(run guesses, double odds)
{
    return (run){guesses.length + 1, guesses.all_right * odds, guesses.n_expected + guesses.all_right * odds};
}

/* The time that checking them should save. */
static double saving_s(run guesses, const tk_guess_budget *budget)
{
    const double n_kept_in_vain = guesses.n_expected - guesses.all_right * guesses.length;
    const double n_replayed = (1 - guesses.all_right) * budget->n_replayed + n_kept_in_vain;
    return CAUTION * guesses.n_expected * budget->token_s - (budget->pass_s[guesses.length] - budget->pass_s[0]) -
           n_replayed * budget->replay_s;
}

/* The most that further guesses at these odds and this cost could save. Kernels take rows in tiles, so several may pay
 * where one does not. */
static double best_saving_s(run guesses, double odds, double cost_s, const tk_guess_budget *budget)
{
    double best_s = -INFINITY;
    for (int n = 1; guesses.length < budget->most; n++) {
        guesses = extend(guesses, odds);
        best_s = fmax(best_s, saving_s(guesses, budget) - n * cost_s);
    }
    return best_s;
}

/* Asks a source, and makes its guess the next of the chain if that is likelier than `*odds`. */
static void ask(tk_drafter *drafter, record *r, const tk_guess_context *context, double *odds)
{
    const int i = drafter->n_chained;
    r->has_made[i] = r->source->methods->guess(r->source, context, &r->made[i]);
    if (!r->has_made[i]) return;
    const double own = estimate(r->by_grade[r->made[i].grade], r->source->methods->odds[r->made[i].grade]);
    if (own <= *odds) return;
    *odds = own;
    drafter->chain[i] = r->made[i].token;
}

/* Finds the chain's next guess and returns its odds, or 0 if none could save more than `saved_s`. */
static double guess_next(tk_drafter *drafter, run guesses, double saved_s, const tk_guess_budget *budget)
{
    const int n_known = drafter->n_known;
    const int n_to_come = TK_MIN(LIKELY_GROWTH * (n_known - drafter->n_at_start + 1), drafter->capacity - n_known);
    const tk_guess_context context = {drafter->tokens, n_known, n_known + guesses.length, n_to_come, budget->pass_s[0]};
    double odds = 0;
    for (record *r = drafter->records; r < drafter->records + drafter->n_sources; r++) {
        r->has_made[guesses.length] = false;
        if (is_free(r)) ask(drafter, r, &context, &odds);
    }
    for (record *r = drafter->records; r < drafter->records + drafter->n_sources; r++) {
        if (is_free(r)) continue;
        const double usual = estimate(r->overall, PRIOR_ODDS), cost_s = r->source->methods->cost_s(r->source, &context);
        const bool is_better = (usual - odds) * guesses.all_right * RUN_VALUE * budget->token_s > cost_s;
        if (is_better && best_saving_s(guesses, usual, cost_s, budget) > saved_s) ask(drafter, r, &context, &odds);
    }
    return odds;
}

/* Takes the guess that ask() has left, unless it has no odds. */
static bool add_to_chain(tk_drafter *drafter, double odds)
{
    if (odds <= 0) return false;
    drafter->tokens[drafter->n_known + drafter->n_chained] = drafter->chain[drafter->n_chained];
    drafter->odds[drafter->n_chained++] = odds;
    return true;
}

int tk_drafter_guess(tk_drafter *drafter, int n_known, const tk_guess_budget *budget)
{
    assert(budget->most <= TK_MAX_DRAFT && n_known + budget->most <= drafter->capacity);
    learn(drafter, n_known);
    run guesses = {.all_right = 1};
    double saved_s = 0;
    int best = 0;
    while (guesses.length < budget->most) {
        const int i = guesses.length;
        if (i == drafter->n_chained && !add_to_chain(drafter, guess_next(drafter, guesses, saved_s, budget))) break;
        guesses = extend(guesses, drafter->odds[i]);
        if (saving_s(guesses, budget) <= saved_s) continue;
        saved_s = saving_s(guesses, budget);
        best = guesses.length;
    }
    return drafter->n_checked = best;
}

/* ---- Guessing during the check */

/* The source that takes time, if it made the chain's last guess and so has only one token to read; or NULL. */
static const record *caught_up(const tk_drafter *drafter)
{
    for (const record *r = drafter->records; drafter->n_chained && r < drafter->records + drafter->n_sources; r++)
        if (!is_free(r) && r->has_made[drafter->n_chained - 1]) return r;
    return NULL;
}

/* A guess saves its cost in the next step if all before it are right. The check itself gives the token after those that
 * it checks, so a guess at that one saves nothing. */
bool tk_drafter_gains_ahead(const tk_drafter *drafter, int most, double cost_s, double delay_s)
{
    const record *r = caught_up(drafter);
    if (!r) return false;
    double all_right = 1, gain_s = 0;
    for (int i = 0; i < drafter->n_chained; i++) all_right *= drafter->odds[i];
    const int end = TK_MIN(TK_MIN(drafter->n_checked + 1 + TK_MAX_DRAFT, drafter->n_chained + most),
                           drafter->capacity - drafter->n_known - 1);
    for (int i = drafter->n_chained; i < end && gain_s <= 0; i++) {
        gain_s += (i > drafter->n_checked ? CAUTION * all_right * cost_s : 0) - delay_s;
        all_right *= estimate(r->overall, PRIOR_ODDS);
    }
    return gain_s > 0;
}

bool tk_drafter_guess_ahead(tk_drafter *drafter)
{
    const tk_guess_context context = {drafter->tokens, drafter->n_known, drafter->n_known + drafter->n_chained,
                                      .n_to_come = 1};
    double odds = 0;
    for (record *r = drafter->records; r < drafter->records + drafter->n_sources; r++) ask(drafter, r, &context, &odds);
    drafter->is_ahead = true;
    return add_to_chain(drafter, odds);
}
