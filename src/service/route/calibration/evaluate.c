#include "service/route/calibration/evaluate.h"

#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/random.h"
#include "service/route/lengths.h"

enum { MAX_FOLDS = 101 };

/* A strategy's choice for each workload of a set. */
typedef struct {
    const tk_observations *set;
    int *choices;
} replay;

static int oracle_choice(const tk_observations *set, const tk_workload *workload)
{
    int best = 0;
    for (int b = 1; b < set->backends.count; b++)
        if (workload->on[b].mean_ms < workload->on[best].mean_ms) best = b;
    return best;
}

/* 0 unless all workloads and back ends have the same number. */
static int common_repetitions(const tk_observations *set)
{
    const int count = set->workloads[0].on[0].count;
    for (size_t i = 0; i < set->n_workloads; i++)
        for (int b = 0; b < set->backends.count; b++)
            if (set->workloads[i].on[b].count != count) return 0;
    return count;
}

typedef struct {
    double chosen_ms, oracle_ms;
} totals;

static double loss_pct(totals t)
{
    return 100 * (t.chosen_ms - t.oracle_ms) / t.oracle_ms;
}

/* Of one repetition, or of the means if `round` is negative. */
static void charge(const replay *r, size_t index, int round, totals *sum)
{
    const tk_workload *workload = &r->set->workloads[index];
    const tk_timings *chosen = &workload->on[r->choices[index]], *best = &workload->on[oracle_choice(r->set, workload)];
    sum->chosen_ms += round < 0 ? chosen->mean_ms : chosen->repetitions[round].latency_ms;
    sum->oracle_ms += round < 0 ? best->mean_ms : best->repetitions[round].latency_ms;
}

typedef struct {
    int count;
    double mean, squares;
} moments;

static void add_sample(moments *m, double sample)
{
    const double from_mean = sample - m->mean;
    m->mean += from_mean / ++m->count;
    m->squares += from_mean * (sample - m->mean);
}

static bool put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0;
}

/* The paper's equations 12 and 13, round by round. */
static bool put_totals(json_t *score, const replay *r)
{
    const int rounds = common_repetitions(r->set);
    moments loss = {0}, total = {0};
    for (int round = rounds ? 0 : -1; round < rounds; round++) {
        totals sum = {0};
        for (size_t i = 0; i < r->set->n_workloads; i++) charge(r, i, round, &sum);
        add_sample(&loss, loss_pct(sum));
        add_sample(&total, sum.chosen_ms / 1e3);
    }
    if (!put(score, "loss_pct", json_real(loss.mean)) || !put(score, "total_s", json_real(total.mean))) return false;
    return rounds < 2 || (put(score, "loss_sd_pct", json_real(sqrt(loss.squares / (rounds - 1)))) &&
                          put(score, "total_sd_s", json_real(sqrt(total.squares / (rounds - 1)))));
}

static bool put_breakdown(json_t *score, const replay *r)
{
    totals by_reuse[101] = {0};
    int picks[TK_MAX_BACKENDS] = {0};
    for (size_t i = 0; i < r->set->n_workloads; i++) {
        charge(r, i, -1, &by_reuse[tk_shape_reuse_pct(r->set->workloads[i].shape)]);
        picks[r->choices[i]]++;
    }
    bool stored = put(score, "picks", json_object()) && put(score, "loss_by_reuse_pct", json_object());
    for (int b = 0; stored && b < r->set->backends.count; b++)
        stored = put(json_object_get(score, "picks"), r->set->backends.names[b], json_integer(picks[b]));
    for (int reuse = 0; stored && reuse <= 100; reuse++) {
        char key[16];
        snprintf(key, sizeof key, "%d", reuse);
        if (by_reuse[reuse].oracle_ms > 0)
            stored = put(json_object_get(score, "loss_by_reuse_pct"), key, json_real(loss_pct(by_reuse[reuse])));
    }
    return stored;
}

static json_t *score_of(const replay *r)
{
    size_t right = 0;
    for (size_t i = 0; i < r->set->n_workloads; i++) {
        const tk_workload *workload = &r->set->workloads[i];
        right += workload->on[r->choices[i]].mean_ms == workload->on[oracle_choice(r->set, workload)].mean_ms;
    }
    json_t *score = json_pack("{s:f}", "accuracy_pct", 100.0 * (double)right / (double)r->set->n_workloads);
    if (put_totals(score, r) && put_breakdown(score, r)) return score;
    json_decref(score);
    return NULL;
}

typedef int strategy(const tk_rules *rules, tk_shape shape);

static int by_prompt_only(const tk_rules *rules, tk_shape shape)
{
    return shape.prompt >= rules->psr.prompt_only ? rules->psr.above : rules->psr.below;
}

static int by_psr(const tk_rules *rules, tk_shape shape)
{
    return tk_psr_choose(&rules->psr, shape.prompt, shape.output);
}

static int by_effective_psr(const tk_rules *rules, tk_shape shape)
{
    return tk_psr_choose(&rules->psr, shape.prompt - shape.cached, shape.output);
}

static int by_pcar(const tk_rules *rules, tk_shape shape)
{
    return tk_pcar_choose(rules->pcar, rules->with_pcar, shape);
}

static int by_curves(const tk_rules *rules, tk_shape shape)
{
    int best = 0;
    for (int b = 1; b < rules->backends.count; b++)
        if (tk_curve_predict(&rules->curves[b], shape).total_ms <
            tk_curve_predict(&rules->curves[best], shape).total_ms)
            best = b;
    return best;
}

static json_t *score_strategy(const replay *r, const tk_rules *rules, strategy *choose)
{
    for (size_t i = 0; i < r->set->n_workloads; i++) r->choices[i] = choose(rules, r->set->workloads[i].shape);
    return score_of(r);
}

static int choose_learning(tk_learner *learners, int n_backends, tk_shape expected, const tk_workload *workload)
{
    int best = 0;
    for (int b = 1; b < n_backends; b++)
        if (tk_learner_predict(&learners[b], expected).total_ms <
            tk_learner_predict(&learners[best], expected).total_ms)
            best = b;
    for (int b = 0; b < n_backends; b++)
        if (b != best) tk_learner_pass_over(&learners[b]);
    const tk_timings *seen = &workload->on[best];
    for (int i = 0; i < seen->count; i++)
        tk_learner_learn(&learners[best], workload->shape, (tk_latency){.total_ms = seen->repetitions[i].latency_ms});
    return best;
}

/* As in a server, it learns the times of the back end that it chose, once it has chosen. The requests come in a
 * shuffled order, since a grid's own would give their lengths away. The file seeds it, so that no one order's luck is
 * in every score. */
static json_t *score_adaptive(const replay *r, const tk_rules *rules, bool hides_lengths)
{
    const int count = (int)r->set->n_workloads, n_backends = rules->backends.count;
    int *order = tk_calloc((size_t)count, sizeof *order);
    tk_learner *learners = tk_calloc((size_t)n_backends, sizeof *learners);
    json_t *score = NULL;
    if (order && learners) {
        tk_random random = {(uint64_t)(1e4 * fmod(r->set->workloads[0].on[0].mean_ms, 1e9))};
        for (int i = 0; i < count; i++) {
            const int place = tk_random_int(&random, 0, i);
            order[i] = order[place];
            order[place] = i;
        }
        for (int b = 0; b < n_backends; b++) tk_learner_init(&learners[b], &rules->curves[b]);
        tk_lengths lengths = {0};
        for (int i = 0; i < count; i++) {
            const tk_workload *workload = &r->set->workloads[order[i]];
            tk_shape expected = workload->shape;
            if (hides_lengths) expected.output = tk_lengths_expect(&lengths, -1);
            r->choices[order[i]] = choose_learning(learners, n_backends, expected, workload);
            tk_lengths_add(&lengths, workload->shape.output, false);
        }
        score = score_of(r);
    }
    tk_free(learners);
    tk_free(order);
    return score;
}

/* The first workload that a back end did not run, or NULL. */
static const tk_workload *find_gap(const tk_observations *set, int *backend)
{
    for (size_t i = 0; i < set->n_workloads; i++)
        for (*backend = 0; *backend < set->backends.count; ++*backend)
            if (!set->workloads[i].on[*backend].count) return &set->workloads[i];
    return NULL;
}

typedef int fold_key(tk_shape shape);

static int prompt_length(tk_shape shape)
{
    return shape.prompt;
}

/* Chooses for the workloads with this key, by a fit to all the others. False if those do not determine one. */
static bool predict_fold(const replay *r, fold_key *key_of, int key, tk_workload *others)
{
    const tk_observations *set = r->set;
    size_t count = 0;
    for (size_t i = 0; i < set->n_workloads; i++)
        if (key_of(set->workloads[i].shape) != key) others[count++] = set->workloads[i];
    tk_pcar models[TK_MAX_BACKENDS];
    tk_error unused;
    for (int b = 0; b < set->backends.count; b++)
        if (tk_pcar_fit(others, count, b, &models[b], &unused) != TK_OK) return false;
    for (size_t i = 0; i < set->n_workloads; i++)
        if (key_of(set->workloads[i].shape) == key)
            r->choices[i] = tk_pcar_choose(models, (1U << set->backends.count) - 1, set->workloads[i].shape);
    return true;
}

/* Without the uncached rows the intercept cannot be told from the cache-hit term, so nothing predicts them: they stay
 * in every fit and out of the score, and `untested_key` is theirs. */
static json_t *score_leaving_out(const tk_observations *set, fold_key *key_of, int untested_key)
{
    if (find_gap(set, &(int){0})) return json_null();
    replay r = {set, tk_calloc(set->n_workloads, sizeof *r.choices)};
    tk_workload *part = tk_calloc(set->n_workloads, sizeof *part);
    json_t *score = NULL;
    if (r.choices && part) {
        for (size_t i = 0; i < set->n_workloads; i++) r.choices[i] = -1;
        bool determined = true;
        for (size_t i = 0, folds = 0; determined && i < set->n_workloads; i++) {
            const int key = key_of(set->workloads[i].shape);
            if (r.choices[i] < 0 && key != untested_key)
                determined = ++folds <= MAX_FOLDS && predict_fold(&r, key_of, key, part);
        }
        tk_observations tested = {.backends = set->backends, .workloads = part};
        for (size_t i = 0; i < set->n_workloads; i++) {
            if (r.choices[i] < 0) continue;
            r.choices[tested.n_workloads] = r.choices[i];
            part[tested.n_workloads++] = set->workloads[i];
        }
        score = determined && tested.n_workloads ? score_of(&(replay){&tested, r.choices}) : json_null();
    }
    tk_free(part);
    tk_free(r.choices);
    return score;
}

static bool put_scores(json_t *scores, const replay *r, const tk_rules *rules, const tk_observations *fitted)
{
    for (int b = 0; b < rules->backends.count; b++) {
        char name[TK_MAX_BACKEND_NAME + 8];
        snprintf(name, sizeof name, "only:%s", tk_backend_short_name(rules->backends.names[b]));
        for (size_t i = 0; i < r->set->n_workloads; i++) r->choices[i] = b;
        if (!put(scores, name, score_of(r))) return false;
    }
    if (rules->psr.n_rules && !(put(scores, "prompt-only", score_strategy(r, rules, by_prompt_only)) &&
                                put(scores, "psr", score_strategy(r, rules, by_psr)) &&
                                put(scores, "psr-eff", score_strategy(r, rules, by_effective_psr))))
        return false;
    if (rules->with_pcar &&
        !(put(scores, "pcar", score_strategy(r, rules, by_pcar)) &&
          put(json_object_get(scores, "pcar"), "leave_prompt_length_out",
              score_leaving_out(fitted, prompt_length, -1)) &&
          put(json_object_get(scores, "pcar"), "leave_reuse_out", score_leaving_out(fitted, tk_shape_reuse_pct, 0))))
        return false;
    if (!put(scores, "adaptive", score_adaptive(r, rules, false)) ||
        !put(json_object_get(scores, "adaptive"), "without_learning", score_strategy(r, rules, by_curves)) ||
        !put(json_object_get(scores, "adaptive"), "hidden_length", score_adaptive(r, rules, true)))
        return false;
    for (size_t i = 0; i < r->set->n_workloads; i++) r->choices[i] = oracle_choice(r->set, &r->set->workloads[i]);
    return put(scores, "oracle", score_of(r));
}

tk_status tk_evaluate(const tk_rules *rules, const tk_observations *fitted, const tk_observations *held_out,
                      json_t **out, tk_error *err)
{
    *out = NULL;
    if (held_out->backends.count > rules->backends.count)
        return tk_fail(err, TK_INVALID, "the back end \"%s\" is not among the fitted ones",
                       held_out->backends.names[rules->backends.count]);
    int missing = 0;
    const tk_workload *gap = find_gap(held_out, &missing);
    if (gap)
        return tk_fail(err, TK_INVALID, "no row has p %d, g %d and p_cache %d for \"%s\", so the oracle is unknown",
                       gap->shape.prompt, gap->shape.output, gap->shape.cached, held_out->backends.names[missing]);

    const replay r = {held_out, tk_calloc(held_out->n_workloads, sizeof *r.choices)};
    json_t *scores = json_object();
    const bool stored = r.choices && put_scores(scores, &r, rules, fitted);
    tk_free(r.choices);
    if (stored)
        *out = scores;
    else
        json_decref(scores);
    return stored ? TK_OK : tk_fail_memory(err, "scoring strategies");
}
