#include "service/route/psr.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

typedef struct {
    int output, prompt;
    double below_ms, above_ms;
} pairing;

/* The uncached workloads that both back ends ran, in the workloads' order. Returns how many. */
static size_t pair_up(const tk_observations *observations, int below, int above, pairing *out)
{
    size_t count = 0;
    for (size_t i = 0; i < observations->n_workloads; i++) {
        const tk_workload *w = &observations->workloads[i];
        if (w->shape.cached == 0 && w->on[below].count && w->on[above].count)
            out[count++] = (pairing){w->shape.output, w->shape.prompt, w->on[below].mean_ms, w->on[above].mean_ms};
    }
    return count;
}

/* For pairings sorted by prompt. Adds their total latency under that threshold to *total_ms. */
static int best_threshold(const pairing *pairings, size_t count, double *total_ms)
{
    int best = TK_PSR_NEVER;
    double gain_ms = 0, best_gain_ms = 0;
    for (size_t i = count; i-- > 0;) {
        *total_ms += pairings[i].below_ms;
        gain_ms += pairings[i].below_ms - pairings[i].above_ms;
        const bool first_of_its_length = i == 0 || pairings[i - 1].prompt != pairings[i].prompt;
        if (first_of_its_length && gain_ms > best_gain_ms) best = pairings[i].prompt, best_gain_ms = gain_ms;
    }
    *total_ms -= best_gain_ms;
    return best;
}

/* Returns the total latency under the rules. */
static double fit_rules(const pairing *pairings, size_t count, tk_psr *psr)
{
    double total_ms = 0;
    psr->n_rules = 0;
    for (size_t begin = 0, end = 0; begin < count; begin = end) {
        while (end < count && pairings[end].output == pairings[begin].output) end++;
        psr->rules[psr->n_rules++] =
            (tk_psr_rule){pairings[begin].output, best_threshold(pairings + begin, end - begin, &total_ms)};
    }
    return total_ms;
}

/* Totals over different workloads cannot be compared, so the pair that shares the most comes first. */
static void choose_pair(const tk_observations *observations, pairing *pairings, tk_psr *psr)
{
    size_t most = 0;
    double least_ms = INFINITY;
    psr->below = psr->above = 0;
    for (int below = 0; below < observations->backends.count; below++)
        for (int above = 0; above < observations->backends.count; above++) {
            if (above == below) continue;
            const size_t count = pair_up(observations, below, above, pairings);
            const double total_ms = fit_rules(pairings, count, psr);
            if (count < most || (count == most && total_ms >= least_ms * (1 - 1e-12))) continue;
            most = count, least_ms = total_ms;
            psr->below = below, psr->above = above;
        }
}

static int compare_prompts(const void *a, const void *b)
{
    return ((const pairing *)a)->prompt - ((const pairing *)b)->prompt;
}

tk_status tk_psr_fit(const tk_observations *observations, tk_psr *out, tk_error *err)
{
    *out = (tk_psr){
        .below = tk_backend_find(&observations->backends, "cpu"),
        .above = tk_backend_find(&observations->backends, "npu"),
        .rules = tk_calloc(observations->n_workloads, sizeof *out->rules),
    };
    pairing *pairings = tk_calloc(observations->n_workloads, sizeof *pairings);
    if (!out->rules || !pairings) {
        tk_free(pairings);
        tk_psr_free(out);
        return tk_fail_memory(err, "fitting PSR");
    }
    if (out->below < 0 || out->above < 0) choose_pair(observations, pairings, out);
    const size_t count = out->below == out->above ? 0 : pair_up(observations, out->below, out->above, pairings);
    fit_rules(pairings, count, out);
    qsort(pairings, count, sizeof *pairings, compare_prompts);
    out->prompt_only = best_threshold(pairings, count, &(double){0});
    tk_free(pairings);
    return TK_OK;
}

void tk_psr_free(tk_psr *psr)
{
    tk_free(psr->rules);
    *psr = (tk_psr){0};
}

int tk_psr_choose(const tk_psr *psr, int prompt, int output)
{
    /* Logged traffic has a rule for nearly every length, so they are searched by halves. */
    const tk_psr_rule *nearest = psr->rules, *last = psr->rules + psr->n_rules - 1;
    while (nearest < last) {
        const tk_psr_rule *middle = nearest + (last - nearest) / 2;
        if (output - middle[0].output <= middle[1].output - output)
            last = middle;
        else
            nearest = middle + 1;
    }
    return prompt >= nearest->threshold ? psr->above : psr->below;
}
