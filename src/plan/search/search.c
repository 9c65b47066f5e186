/* Starts a search by one of the two methods. */
#include "base/clock.h"
#include "base/memory.h"
#include "plan/search/search_internal.h"

tk_status tk_search_plan(const tk_planner *planner, tk_pass_shape shape, const tk_testbed *testbed,
                         const tk_search_options *options, tk_search_result *result, tk_error *err)
{
    tk_search *search = tk_calloc(1, sizeof *search);
    if (!search) return tk_fail_memory(err, "tuning");
    *search = (tk_search){planner, shape, testbed, options, result, .start_ns = tk_now_ns()};
    search->model = options->belief ? *options->belief : *planner->costs.profile;
    const tk_status status =
        (options->method == TK_SEARCH_PAPER ? tk_search_as_paper : tk_search_by_model)(search, err);
    result->was_interrupted = status == TK_CANCELLED;

    for (int i = 0; i < TK_KEPT_OBSERVATIONS; i++) tk_plan_free(&search->observations[i].plan);
    tk_simulator_free(&search->simulator);
    tk_critical_free(&search->critical);
    tk_plan_free(&search->trial);
    tk_free(search);
    return result->was_interrupted ? TK_OK : status;
}
