/* The default method: search in the model, time the finalists on the chip, correct the model, and repeat. */
#include <math.h>

#include "plan/search/search_internal.h"
#include "plan/sim/choose.h"

enum { ROUNDS = 4, REPETITIONS = 3 };

#define LONGEST_THOUGHT_S 6.0 /* in a round; for Llama3-8B at 4,096 tokens, edits have stopped paying by then */
#define SMALLEST_GAIN 0.001

typedef struct {
    tk_search *search;
    tk_plan first, strategy, edited;
    double squares; /* of each run's relative distance from its plan's mean */
    int freedom;
} rounds;

static tk_status time_once(rounds *r, const tk_plan *plan, tk_timing *timing, tk_error *err)
{
    tk_search *search = r->search;
    tk_plan_run run;
    TK_TRY(tk_search_run(search, plan, &run, err));
    const int n = ++timing->n_runs;
    if (n > 1) {
        const double distance =
            tk_search_cost(search, (tk_timing){run.seconds, run.joules, 1}) / tk_search_cost(search, *timing) - 1;
        r->squares += distance * distance * (n - 1) / n;
        search->result->noise = sqrt(r->squares / ++r->freedom);
    }
    timing->seconds += (run.seconds - timing->seconds) / n;
    timing->joules += (run.joules - timing->joules) / n;
    return n == 1 ? tk_search_observe(search, plan, run.graph, err) : TK_OK;
}

/* At 95%, by a close fit to Student's one-sided t. */
static bool is_clearly_better(const rounds *r, tk_timing a, tk_timing b)
{
    if (!r->freedom) return false;
    const double t = 1.645 + 1.5 / r->freedom + 3.2 / pow(r->freedom, 2.6);
    const double margin = t * r->search->result->noise * sqrt(1.0 / a.n_runs + 1.0 / b.n_runs);
    return tk_search_cost(r->search, a) < tk_search_cost(r->search, b) * (1 - fmax(margin, SMALLEST_GAIN));
}

static bool is_worth_repeating(const rounds *r, tk_timing timing)
{
    return timing.n_runs < REPETITIONS && tk_search_can_run(r->search) &&
           (!r->freedom || r->search->result->noise > SMALLEST_GAIN);
}

/* A plan is kept only if it clearly beats the first. Between two that do, runs decide if they can, else the model. */
static tk_status challenge(rounds *r, const tk_plan *plan, bool is_predicted_better, tk_error *err)
{
    tk_search_result *result = r->search->result;
    /* A round's last simulation may overrun its share, and what the round found is not to be lost for that. */
    if (!is_predicted_better && !tk_search_can_run(r->search)) return TK_OK;
    tk_timing timing = {0};
    do {
        TK_TRY(time_once(r, plan, &timing, err));
        if (is_clearly_better(r, result->best, timing)) return TK_OK;
    } while (is_worth_repeating(r, timing));
    if (!is_clearly_better(r, timing, result->first) ||
        !(is_predicted_better || is_clearly_better(r, timing, result->best)))
        return TK_OK;
    TK_TRY(tk_plan_copy(&result->plan, plan, err));
    result->best = timing;
    result->is_improved = true;
    return TK_OK;
}

/* Untuned `auto`, where that is allowed and is one plan. */
static tk_status make_first_plan(rounds *r, tk_error *err)
{
    tk_search *search = r->search;
    tk_planner planner = *search->planner;
    planner.costs.profile = &search->model;
    tk_chooser chooser = {0};
    const tk_status status = tk_choose_plan(&chooser, &planner, &(tk_policy){0}, search->shape, &r->first, err);
    tk_chooser_free(&chooser);
    if (status != TK_OK || (!search->options->without && tk_plan_tokens(&r->first) == search->shape.n_tokens))
        return status;
    double cost;
    return tk_search_strategies(search, 0, &r->first, &cost, err);
}

/* Edits go on from the best plan so far unless a strategy now does better. The strategy's plan is timed as well, since
 * edits exploit whatever the model has wrong. */
static tk_status play_round(rounds *r, double thought_s, bool *has_news, tk_error *err)
{
    tk_search *search = r->search;
    const double start_s = tk_search_spent_s(search);
    if (!(search->options->without & TK_MECHANISM_PACE))
        TK_TRY(tk_search_correct(search, start_s + thought_s / 4, err));
    double best_cost, strategy_cost;
    TK_TRY(tk_search_predict(search, &search->model, &search->result->plan, &best_cost, err));
    TK_TRY(tk_search_strategies(search, start_s + thought_s * 0.6, &r->strategy, &strategy_cost, err));
    double edited_cost = fmin(best_cost, strategy_cost);
    TK_TRY(tk_plan_copy(&r->edited, strategy_cost < best_cost ? &r->strategy : &search->result->plan, err));
    TK_TRY(tk_search_edits(search, start_s + thought_s, &r->edited, &edited_cost, err));

    *has_news = edited_cost < best_cost * (1 - SMALLEST_GAIN);
    if (*has_news) TK_TRY(challenge(r, &r->edited, true, err));
    if (strategy_cost < best_cost && strategy_cost > edited_cost) TK_TRY(challenge(r, &r->strategy, false, err));
    return TK_OK;
}

static tk_status play(rounds *r, tk_error *err)
{
    tk_search *search = r->search;
    tk_search_result *result = search->result;
    if (search->options->without & TK_MECHANISM_PACE) search->model.cap_watts = 0;
    TK_TRY(make_first_plan(r, err));
    TK_TRY(tk_plan_copy(&result->plan, &r->first, err));
    do {
        TK_TRY(time_once(r, &r->first, &result->first, err));
        result->best = result->first;
    } while (is_worth_repeating(r, result->first));
    if (search->options->earlier && tk_search_can_run(search)) {
        TK_TRY(challenge(r, search->options->earlier, false, err));
        result->has_timed_earlier = true;
    }

    for (int round = 0; round < ROUNDS && tk_search_can_run(search); round++) {
        /* A short budget is better spent on one round than on several that each see few plans. */
        const double left_s = search->options->budget_s - tk_search_spent_s(search);
        const double runs_s = fmin((2 * REPETITIONS + 1) * search->run_s, left_s / 2);
        bool has_news;
        TK_TRY(play_round(r, fmin(left_s - runs_s, LONGEST_THOUGHT_S), &has_news, err));
        if (!has_news) break;
        /* Timing the first plan again keeps a chip that drifts from passing for a gain. */
        if (tk_search_can_run(search)) TK_TRY(time_once(r, &r->first, &result->first, err));
        if (!result->is_improved) result->best = result->first;
    }
    return TK_OK;
}

tk_status tk_search_by_model(tk_search *search, tk_error *err)
{
    rounds r = {.search = search};
    tk_status status = play(&r, err);
    tk_search_result *result = search->result;
    if (result->is_improved && !is_clearly_better(&r, result->best, result->first)) {
        result->is_improved = false;
        result->best = result->first;
        if (tk_plan_copy(&result->plan, &r.first, err) != TK_OK) status = TK_NO_MEMORY;
    }
    tk_plan_free(&r.first);
    tk_plan_free(&r.strategy);
    tk_plan_free(&r.edited);
    return status;
}
