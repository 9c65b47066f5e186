/* What both methods rest on: the budget, runs on the chip, and runs in the model. */
#include "base/clock.h"
#include "plan/search/search_internal.h"

double tk_search_spent_s(const tk_search *search)
{
    return search->testbed->is_virtual ? search->counted_s : (double)(tk_now_ns() - search->start_ns) * 1e-9;
}

bool tk_search_can_run(const tk_search *search)
{
    return tk_search_spent_s(search) + search->run_s <= search->options->budget_s;
}

static tk_status check_interruption(const tk_search *search, tk_error *err)
{
    const atomic_bool *cancel = search->options->cancel;
    return cancel && atomic_load(cancel) ? tk_fail(err, TK_CANCELLED, "interrupted") : TK_OK;
}

tk_status tk_search_run(tk_search *search, const tk_plan *plan, tk_plan_run *out, tk_error *err)
{
    TK_TRY(check_interruption(search, err));
    const double before_s = tk_search_spent_s(search);
    TK_TRY(search->testbed->run(search->testbed->context, plan, out, err));
    search->counted_s += out->graph->n_tasks * TK_SECONDS_PER_TASK;
    search->run_s = tk_search_spent_s(search) - before_s;
    search->result->n_runs++;
    search->result->running_s += out->seconds;
    return TK_OK;
}

/* The graph is built by the uncorrected costs, as when it really runs. A model without watts can only go by time. */
tk_status tk_search_predict(tk_search *search, const tk_profile *model, const tk_plan *plan, double *cost,
                            tk_error *err)
{
    TK_TRY(check_interruption(search, err));
    tk_chip chip = tk_chip_rested(model);
    TK_TRY(tk_simulate_plan(&search->simulator, &search->planner->costs, plan, search->shape, &chip, err));
    search->counted_s += search->simulator.graph.n_tasks * TK_SECONDS_PER_TASK;
    search->result->n_simulations++;
    *cost = search->options->saves_energy && chip.joules > 0 ? chip.joules : chip.now_s;
    return TK_OK;
}
