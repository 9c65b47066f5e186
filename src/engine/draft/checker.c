#include "engine/draft/checker.h"

#include <math.h>
#include <string.h>

#include "engine/internal.h"

enum { SHALLOW = 512 }; /* prices are predicted again each time that the depth doubles past this */

#define FADING 0.9

void tk_checker_free(tk_checker *checker)
{
    tk_simulator_free(&checker->simulator);
}

static void forget_stale_predictions(tk_checker *checker)
{
    const tk_placer *placer = &checker->engine->placer;
    const int depth_class = ilogb(1 + (double)checker->depth / SHALLOW);
    if (depth_class == checker->depth_class && placer->planner.devices == checker->devices &&
        placer->policy.kind == checker->policy.kind && !strcmp(placer->policy.device, checker->policy.device))
        return;
    for (size_t i = 0; i < TK_COUNT(checker->prices); i++)
        memset(checker->prices[i].predicted_s, 0, sizeof checker->prices[i].predicted_s);
    checker->depth_class = depth_class;
    checker->devices = placer->planner.devices;
    checker->policy = placer->policy;
}

const tk_plan *tk_checker_plan(tk_checker *checker, int n_rows)
{
    const bool is_widened =
        checker->keeps_bits && tk_placer_widen(&checker->engine->placer, checker->depth, n_rows, &checker->plan);
    return is_widened ? &checker->plan : NULL;
}

bool tk_checker_pass(tk_checker *checker, int n_rows, tk_planned_pass *out)
{
    tk_placer *placer = &checker->engine->placer;
    const tk_pass_shape shape = {n_rows, n_rows, .depth = checker->depth};
    *out = (tk_planned_pass){&placer->planner.costs, tk_checker_plan(checker, n_rows), shape};
    return out->plan || tk_placer_plan(placer, shape, &out->plan, &(tk_error){0}) == TK_OK;
}

/* 0 if the pass cannot be planned. Passes come in runs, so the second of two is timed. */
static double predict_s(tk_checker *checker, int n_rows)
{
    tk_planned_pass pass;
    if (!tk_checker_pass(checker, n_rows, &pass)) return 0;
    tk_chip chip = tk_chip_rested(pass.costs->profile);
    double start_s = 0;
    for (int i = 0; i < (checker->devices == 1 ? 1 : 2); i++) {
        start_s = chip.now_s;
        if (tk_simulate_plan(&checker->simulator, pass.costs, pass.plan, pass.shape, &chip, &(tk_error){0}) != TK_OK)
            return 0;
    }
    return chip.now_s - start_s;
}

static double price_s(tk_checker *checker, int n_rows)
{
    tk_prices *prices = &checker->prices[checker->keeps_bits];
    if (prices->predicted_s[n_rows - 1] == 0) prices->predicted_s[n_rows - 1] = predict_s(checker, n_rows);
    return tk_price_s(prices, n_rows);
}

/* A reply that has the CPU's own bits keeps them. Once an accelerator has had a part in it, `auto` is free to check
 * wherever that is fastest. */
bool tk_checker_begin(tk_checker *checker, const tk_sequence *first, int n_replies)
{
    tk_engine *engine = checker->engine;
    if (!engine->speculates || n_replies >= TK_PRICED_ROWS) return false;
    checker->n_replies = n_replies;
    checker->depth = first->length;
    const bool is_free = engine->placer.policy.kind == TK_POLICY_AUTO && first->exact_length < first->length;
    checker->keeps_bits =
        n_replies == 1 && !is_free && tk_placer_widen(&engine->placer, first->length, 1, &checker->plan);
    forget_stale_predictions(checker);
    return price_s(checker, n_replies) > 0;
}

bool tk_checker_stays_on_cpu(const tk_checker *checker)
{
    const tk_planner *planner = &checker->engine->placer.planner;
    for (int d = 0; !checker->keeps_bits && d < TK_MAX_DEVICES; d++)
        if (planner->devices >> d & 1 && planner->costs.profile->devices[d].kind != TK_KIND_CPU) return false;
    return true;
}

tk_guess_budget tk_checker_budget(tk_checker *checker, int n_rows, int n_replayed, int most)
{
    const tk_engine *engine = checker->engine;
    const double speedup = checker->plain_s > checker->actual_s ? checker->plain_s / checker->actual_s : 1;
    tk_guess_budget budget = {.token_s = price_s(checker, checker->n_replies) / checker->n_replies / speedup};
    const int room = TK_MIN(TK_PRICED_ROWS, engine->info.micro_batch) - n_rows;
    for (int n = 0; n <= TK_MIN(TK_MIN(most, TK_MAX_DRAFT), room); n++) {
        const double seconds = price_s(checker, n_rows + n);
        if (seconds == 0) break;
        budget.pass_s[n] = n ? fmax(seconds, budget.pass_s[n - 1]) : seconds;
        budget.most = n;
    }
    if (tk_model_can_rewind(engine->model) || !budget.most) return budget;
    budget.n_replayed = n_replayed;
    budget.replay_s = (budget.pass_s[budget.most] - budget.pass_s[0]) / budget.most;
    return budget;
}

double tk_checker_observe(tk_checker *checker, int n_rows, double pass_s, double step_s)
{
    if (n_rows <= TK_PRICED_ROWS && price_s(checker, n_rows) > 0)
        tk_prices_observe(&checker->prices[checker->keeps_bits], n_rows, pass_s);
    checker->plain_s *= FADING;
    checker->actual_s = checker->actual_s * FADING + step_s;
    return price_s(checker, checker->n_replies);
}

void tk_checker_count_tokens(tk_checker *checker, int n_tokens)
{
    checker->plain_s += price_s(checker, checker->n_replies) * n_tokens / checker->n_replies;
}
