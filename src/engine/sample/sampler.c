/* Nothing is sorted. Each filter drops the least likely candidates, so one heap with the worst on top serves top-k
 * and top-p, and nearly every token costs one comparison. */
#include "engine/sample/sampler.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "engine/sample/logits.h"

enum { RIVALS = 40 }; /* the tokens that a greedy choice is compared with, to say how certain it is */

typedef struct {
    float score;
    int32_t token;
} candidate;

struct tk_sampler {
    tk_sampler_options options;
    tk_random random;
    int n_vocab;
    candidate *biases; /* the score is what to add */
    size_t n_biases, biases_capacity;
    tk_mask mask;

    /* Scratch, each of n_vocab. */
    float *scores;
    int *occurrences; /* all zero between choices */
    candidate *candidates;
    double *cumulative;
};

tk_status tk_sampler_create(const tk_sampler_options *options, int n_vocab, tk_sampler **out, tk_error *err)
{
    *out = NULL;
    tk_sampler *sampler = tk_calloc(1, sizeof *sampler);
    if (!sampler) return tk_fail_memory(err, "preparing the sampler");
    sampler->options = *options;
    sampler->random.state = options->seed;
    sampler->n_vocab = n_vocab;
    sampler->scores = tk_calloc((size_t)n_vocab, sizeof *sampler->scores);
    sampler->occurrences = tk_calloc((size_t)n_vocab, sizeof *sampler->occurrences);
    sampler->candidates = tk_calloc((size_t)n_vocab, sizeof *sampler->candidates);
    sampler->cumulative = tk_calloc((size_t)n_vocab, sizeof *sampler->cumulative);
    if (!sampler->scores || !sampler->occurrences || !sampler->candidates || !sampler->cumulative) {
        tk_sampler_destroy(sampler);
        return tk_fail_memory(err, "preparing the sampler");
    }
    *out = sampler;
    return TK_OK;
}

void tk_sampler_destroy(tk_sampler *sampler)
{
    if (!sampler) return;
    tk_free(sampler->biases);
    tk_free(sampler->scores);
    tk_free(sampler->occurrences);
    tk_free(sampler->candidates);
    tk_free(sampler->cumulative);
    tk_free(sampler);
}

tk_status tk_sampler_add_bias(tk_sampler *sampler, int32_t token, float bias, tk_error *err)
{
    if (token < 0 || token >= sampler->n_vocab)
        return tk_fail(err, TK_INVALID, "a logit bias names token %d, but the model's ids are 0 to %d", token,
                       sampler->n_vocab - 1);
    if (isnan(bias)) return tk_fail(err, TK_INVALID, "the logit bias of token %d is not a number", token);
    if (!tk_reserve(&sampler->biases, &sampler->biases_capacity, sampler->n_biases + 1, sizeof *sampler->biases))
        return tk_fail_memory(err, "preparing the sampler");
    sampler->biases[sampler->n_biases++] = (candidate){bias, token};
    return TK_OK;
}

void tk_sampler_set_mask(tk_sampler *sampler, tk_mask mask)
{
    sampler->mask = mask;
}

/* Keeps a score finite unless it is a ban, which is final. */
static void adjust(float *score, float value)
{
    if (*score > -INFINITY) *score = TK_MIN(value, FLT_MAX);
}

static void apply_penalties(tk_sampler *sampler, const int32_t *history, int n_history)
{
    const tk_sampler_options *options = &sampler->options;
    const int first = options->penalty_window < 0 ? 0 : TK_MAX(n_history - options->penalty_window, 0);
    for (int i = first; i < n_history; i++)
        if (history[i] >= 0) sampler->occurrences[history[i]]++; /* an image's tokens are negative */
    for (int i = first; i < n_history; i++) {
        if (history[i] < 0) continue;
        int *count = &sampler->occurrences[history[i]];
        if (*count == 0) continue;
        float *score = &sampler->scores[history[i]];
        const float scaled = *score > 0 ? *score / options->repeat_penalty : *score * options->repeat_penalty;
        adjust(score, scaled - ((float)*count * options->frequency_penalty + options->presence_penalty));
        *count = 0;
    }
}

static bool is_worse(candidate a, candidate b)
{
    return a.score < b.score || (a.score == b.score && a.token > b.token);
}

static void sift_down(candidate *heap, int count, int at)
{
    const candidate moving = heap[at];
    while (at < count / 2) {
        int child = 2 * at + 1;
        if (child + 1 < count && is_worse(heap[child + 1], heap[child])) child++;
        if (!is_worse(heap[child], moving)) break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = moving;
}

static void make_heap(candidate *heap, int count)
{
    for (int at = count / 2 - 1; at >= 0; at--) sift_down(heap, count, at);
}

/* Gathers the best `k` tokens that are not banned, and returns how many there are. */
static int keep_top_k(const float *scores, int n_vocab, int k, candidate *kept)
{
    int count = 0, token = 0;
    for (; token < n_vocab && count < k; token++)
        if (scores[token] > -INFINITY) kept[count++] = (candidate){scores[token], token};
    if (token < n_vocab) make_heap(kept, count);
    for (; token < n_vocab; token++) {
        if (scores[token] <= kept[0].score) continue;
        kept[0] = (candidate){scores[token], token};
        sift_down(kept, count, 0);
    }
    return count;
}

/* Keeps those whose score is at most `gap` below the best. */
static int keep_within(candidate *kept, int count, double best, double gap)
{
    int left = 0;
    for (int i = 0; i < count; i++)
        if (best - kept[i].score <= gap) kept[left++] = kept[i];
    return left;
}

static double total_weight(const candidate *kept, int count, double best)
{
    double total = 0;
    for (int i = 0; i < count; i++) total += exp(kept[i].score - best);
    return total;
}

/* Keeps the fewest candidates that weigh `wanted` together, and at least one. */
static int keep_weight(candidate *kept, int count, double best, double wanted)
{
    double weight = total_weight(kept, count, best);
    make_heap(kept, count);
    while (count > 1) {
        weight -= exp(kept[0].score - best);
        if (weight < wanted) break;
        kept[0] = kept[--count];
        sift_down(kept, count, 0);
    }
    return count;
}

static int keep_top_p_and_min_p(const tk_sampler_options *options, candidate *kept, int count, double best)
{
    const double min_p_gap = options->min_p > 0 ? -log(TK_MIN((double)options->min_p, 1)) : INFINITY;
    if (options->top_p >= 1) return keep_within(kept, count, best, min_p_gap);

    /* Both keep a run of the best, so min-p may go first once top-p has its total. So may every candidate that weighs
     * less than an equal part of what top-p drops: all of those together weigh less than that. */
    const double total = total_weight(kept, count, best), wanted = options->top_p * total;
    const double top_p_gap = -log(TK_MIN((total - wanted) / count, 1));
    return keep_weight(kept, keep_within(kept, count, best, TK_MIN(min_p_gap, top_p_gap)), best, wanted);
}

/* Returns the sum of the candidates' weights, of which the best one's is 1. */
static double weigh(tk_sampler *sampler, int count, double best, double temperature)
{
    double total = 0;
    for (int i = 0; i < count; i++) {
        total += exp((sampler->candidates[i].score - best) / temperature);
        sampler->cumulative[i] = total;
    }
    return total;
}

/* Among candidates that have been weighed. Users keep seeds, so the order of the draws must not change. */
static candidate draw(const tk_sampler *sampler, int count, tk_random *random)
{
    const double point = tk_random_unit(random) * sampler->cumulative[count - 1];
    int chosen = 0;
    while (chosen < count - 1 && sampler->cumulative[chosen] <= point) chosen++;
    return sampler->candidates[chosen];
}

static void apply_biases(tk_sampler *sampler)
{
    for (size_t i = 0; i < sampler->n_biases; i++) {
        float *score = &sampler->scores[sampler->biases[i].token];
        adjust(score, *score + sampler->biases[i].score);
    }
}

/* Makes the scores' candidates, and returns how many there are. A greedy sampler keeps up to `n_rivals`. */
static int keep_candidates(tk_sampler *sampler, int n_rivals, candidate *best)
{
    const tk_sampler_options *options = &sampler->options;
    const bool greedy = options->temperature <= 0;
    const int k = greedy ? n_rivals : options->top_k > 0 ? options->top_k : sampler->n_vocab;
    candidate *kept = sampler->candidates;
    const int count = keep_top_k(sampler->scores, sampler->n_vocab, k, kept);
    if (count == 0) return 0;
    *best = kept[0];
    for (int i = 1; i < count; i++)
        if (is_worse(*best, kept[i])) *best = kept[i];
    return greedy ? count : keep_top_p_and_min_p(options, kept, count, best->score);
}

tk_status tk_sampler_choose(tk_sampler *sampler, const float *logits, const int32_t *history, int n_history,
                            int32_t *token, tk_error *err)
{
    TK_TRY(tk_logits_check(logits, sampler->n_vocab, err));
    memcpy(sampler->scores, logits, (size_t)sampler->n_vocab * sizeof *logits);
    const tk_mask *mask = &sampler->mask;
    if (mask->apply) TK_TRY(mask->apply(mask->context, sampler->scores, sampler->n_vocab, err));
    apply_biases(sampler);
    apply_penalties(sampler, history, n_history);
    candidate chosen;
    const int count = keep_candidates(sampler, 1, &chosen);
    if (count == 0)
        return tk_fail(err, TK_INVALID, "the logit biases or ignore_eos ban every token%s",
                       mask->apply ? " that may come next" : "");
    if (sampler->options.temperature > 0) {
        weigh(sampler, count, chosen.score, sampler->options.temperature);
        chosen = draw(sampler, count, &sampler->random);
    }
    *token = chosen.token;
    return TK_OK;
}

double tk_sampler_foresee(tk_sampler *sampler, const float *logits, const int32_t *history, int n_history, int n_ahead,
                          int32_t *token)
{
    memcpy(sampler->scores, logits, (size_t)sampler->n_vocab * sizeof *logits);
    const tk_mask *mask = &sampler->mask;
    if (mask->apply && !n_ahead &&
        mask->apply(mask->context, sampler->scores, sampler->n_vocab, &(tk_error){0}) != TK_OK)
        return 0;
    apply_biases(sampler);
    apply_penalties(sampler, history, n_history);
    candidate best;
    const int count = keep_candidates(sampler, RIVALS, &best);
    if (count == 0) return 0;
    const float temperature = sampler->options.temperature;
    const double best_odds = 1 / weigh(sampler, count, best.score, temperature > 0 ? temperature : 1);
    *token = best.token;
    if (temperature <= 0) return best_odds;

    /* The model will draw with the same random number, but from somewhat other odds. So that number is followed only
     * where no token has most of them. */
    tk_random random = sampler->random;
    for (int i = 0; i < n_ahead; i++) tk_random_unit(&random);
    const candidate drawn = draw(sampler, count, &random);
    if (drawn.token == best.token) return (1 + best_odds) / 2;
    if (best_odds < 0.5) *token = drawn.token;
    return best_odds / 2;
}
