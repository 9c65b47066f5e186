#include "engine/draft/ahead.h"

#include <math.h>

#include "engine/internal.h"

/* A device that also serves the check, as the CPU does for an NPU, must come back to it this often. */
#define SLICE_S 100e-6

void tk_ahead_free(tk_ahead *ahead)
{
    tk_predictor_free(&ahead->predictor);
    tk_plan_free(&ahead->plan);
}

static tk_status plan_guess(tk_ahead *ahead, int device, double slice_s, tk_planned_pass *out, tk_error *err)
{
    tk_planner planner = ahead->drafting->engine->placer.planner;
    *out = (tk_planned_pass){&ahead->drafting->engine->placer.planner.costs, &ahead->plan,
                             .shape = {1, 1, .depth = ahead->checker->depth}};
    planner.devices = 1U << device;
    TK_TRY(
        tk_strategy_plan(&planner, &(tk_strategy){TK_STRATEGY_ONLY, .device = device}, out->shape, &ahead->plan, err));
    ahead->plan.slice_s = slice_s;
    return TK_OK;
}

static tk_status find_price(tk_ahead *ahead, int n_rows, tk_ahead_price *best, tk_error *err)
{
    tk_planned_pass check, guess;
    if (!tk_checker_pass(ahead->checker, n_rows, &check)) return TK_OK;
    double alone_s;
    TK_TRY(tk_predict_alone(&ahead->predictor, check, &alone_s, err));
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        for (int is_sliced = 0; tk_planner_uses(&ahead->drafting->engine->placer.planner, d) && is_sliced < 2;
             is_sliced++) {
            tk_shared_times shared;
            TK_TRY(plan_guess(ahead, d, is_sliced * SLICE_S, &guess, err));
            TK_TRY(tk_predict_shared(&ahead->predictor, check, guess, &shared, err));
            const double delay_s = fmax(shared.both_s - alone_s, 0);
            if (shared.guest_s < alone_s && (best->device < 0 || delay_s < best->delay_s))
                *best = (tk_ahead_price){best->check_s, d, is_sliced * SLICE_S, shared.guest_s, delay_s};
        }
    return TK_OK;
}

/* So many more guesses fit, if the check has run for this long. */
static bool gains(const tk_ahead *ahead, double elapsed_s)
{
    const double n_fitting = (ahead->check_s + tk_ahead_delay_s(ahead) - elapsed_s) / ahead->guess_s;
    return tk_drafter_gains_ahead(ahead->drafter, (int)fmin(n_fitting, 1 + TK_MAX_DRAFT), ahead->drafting->pass_s,
                                  ahead->delay_s);
}

/* It goes by the clock, so that a draft that is slower than predicted does not outlast the check by much. */
static void guess_on(void *context)
{
    tk_ahead *ahead = context;
    tk_runtime *runtime = tk_engine_runtime(ahead->drafting->engine);
    const double start_s = tk_runtime_now_s(runtime);
    ahead->drafting->guest_plan = &ahead->plan;
    while (tk_drafter_guess_ahead(ahead->drafter)) {
        const double elapsed_s = tk_runtime_now_s(runtime) - start_s;
        ahead->guess_s = elapsed_s / ++ahead->n_guesses;
        if (!gains(ahead, elapsed_s)) break;
    }
    ahead->drafting->guest_plan = NULL;
}

static bool has_device_to_spare(const tk_engine *engine, const tk_engine *draft)
{
    const unsigned devices = engine->placer.planner.devices | draft->placer.planner.devices;
    return draft->placer.policy.kind == TK_POLICY_AUTO && devices & (devices - 1);
}

tk_guest tk_ahead_guest(tk_ahead *ahead, tk_drafter *drafter, int n_rows)
{
    tk_checker *checker = ahead->checker;
    tk_engine *draft = ahead->drafting->engine;
    ahead->drafter = drafter;
    ahead->n_guesses = 0;
    if (!drafter || !draft || draft->model->role != TK_ROLE_WHOLE || !has_device_to_spare(checker->engine, draft) ||
        n_rows > TK_PRICED_ROWS)
        return (tk_guest){0};

    const tk_prices *checks = &checker->prices[checker->keeps_bits];
    tk_ahead_price *price = &ahead->prices[checker->keeps_bits][n_rows - 1];
    tk_error unused;
    if (checks->predicted_s[n_rows - 1] == 0) return (tk_guest){0};
    if (price->check_s != checks->predicted_s[n_rows - 1]) {
        *price = (tk_ahead_price){checks->predicted_s[n_rows - 1], .device = -1};
        if (find_price(ahead, n_rows, price, &unused) != TK_OK) price->device = -1;
    }
    if (price->device < 0 || !tk_planner_uses(&draft->placer.planner, price->device)) return (tk_guest){0};

    ahead->check_s = tk_price_s(checks, n_rows);
    ahead->guess_s = price->guess_s * ahead->check_s / price->check_s;
    ahead->delay_s = price->delay_s * ahead->check_s / price->check_s;
    const bool is_planned =
        gains(ahead, 0) && plan_guess(ahead, price->device, price->slice_s, &(tk_planned_pass){0}, &unused) == TK_OK;
    return is_planned ? (tk_guest){draft, guess_on, ahead} : (tk_guest){0};
}
