#include "engine/placement/tune.h"

#include <unistd.h>

#include "base/memory.h"
#include "base/random.h"
#include "engine/internal.h"
#include "runtime/energy.h"

typedef struct {
    tk_engine *engine;
    const atomic_bool *cancel;
    tk_input input;
    int32_t *tokens;
    float *logits;
    tk_energy energy;
    tk_chip *chip, warmed; /* a simulated chip starts every run from here */
    tk_tuned earlier;
    char *path;
} rig;

static tk_status forward(rig *r, const tk_plan *plan, tk_error *err)
{
    tk_sequence_truncate(r->input.sequence, 0);
    const unsigned dropped = r->engine->placer.dropped;
    const tk_pass pass = {.inputs = &r->input, .n_inputs = 1, .logits = r->logits, .cancel = r->cancel, .plan = plan};
    TK_TRY(tk_engine_forward(r->engine, &pass, err));
    return r->engine->placer.dropped == dropped ? TK_OK : tk_fail(err, TK_IO, "a device failed during tuning");
}

static tk_status run(void *context, const tk_plan *plan, tk_plan_run *out, tk_error *err)
{
    rig *r = context;
    tk_runtime *runtime = tk_engine_runtime(r->engine);
    if (r->chip) *r->chip = r->warmed;
    const double start_joules = tk_energy_joules(&r->energy), start_s = tk_runtime_now_s(runtime);
    TK_TRY(forward(r, plan, err));
    *out = (tk_plan_run){.graph = &r->engine->graph, .seconds = tk_runtime_now_s(runtime) - start_s};
    out->joules = tk_energy_joules(&r->energy) - start_joules;
    return TK_OK;
}

static tk_status set_up(rig *r, const tk_search_options *options, tk_error *err)
{
    const unsigned devices = r->engine->placer.planner.devices;
    const int n_vocab = r->engine->model->n_vocab;
    if (!(devices & (devices - 1)))
        return tk_fail(err, TK_UNSUPPORTED,
                       "one device is in use, so there is nothing to tune: give several with --devices, or a chip "
                       "with --simulate");
    tk_energy_open(&r->energy, tk_engine_runtime(r->engine));
    if (options->saves_energy && !r->energy.source)
        return tk_fail(err, TK_UNSUPPORTED, "cannot tune for energy: %s", r->energy.lack);
    r->input.tokens = r->tokens = tk_calloc((size_t)r->input.n_tokens, sizeof *r->tokens);
    r->logits = tk_calloc((size_t)n_vocab, sizeof *r->logits);
    if (!r->tokens || !r->logits) return tk_fail_memory(err, "tuning");
    tk_random random = {0};
    for (int i = 0; i < r->input.n_tokens; i++) r->tokens[i] = tk_random_int(&random, 0, n_vocab - 1);
    return tk_sequence_create(r->engine, &r->input.sequence, err);
}

static tk_status tune_on(rig *r, tk_search_options options, tk_tuning *out, tk_error *err)
{
    tk_placer *placer = &r->engine->placer;
    const tk_planner *planner = &placer->planner;
    const int n_tokens = r->input.n_tokens;
    TK_TRY(set_up(r, &options, err));
    const uint64_t fingerprint = tk_tuned_fingerprint(planner, placer->chip);
    TK_TRY(tk_tuned_path(fingerprint, n_tokens, &r->path, err));
    const bool has_earlier =
        !options.without && tk_tuned_read(r->path, fingerprint, planner, &r->earlier, err) == TK_STORED_OK;
    const bool is_rematch =
        has_earlier && r->earlier.saves_energy == options.saves_energy && tk_plan_tokens(&r->earlier.plan) == n_tokens;
    if (has_earlier && tk_plan_resize(&r->earlier.plan, n_tokens, planner->max_rows))
        options.earlier = &r->earlier.plan;

    TK_TRY(forward(r, NULL, err));
    r->chip = tk_runtime_simulated_chip(tk_engine_runtime(r->engine));
    if (r->chip) r->warmed = *r->chip;
    const tk_profile belief = tk_pace_profile(&placer->pace, planner->costs.profile);
    options.belief = &belief;
    const tk_testbed testbed = {run, r, r->chip != NULL};
    TK_TRY(tk_search_plan(planner, (tk_pass_shape){n_tokens, 1, .depth = 0}, &testbed, &options, &out->search, err));
    if (!out->search.best.n_runs) return tk_fail(err, TK_CANCELLED, "interrupted before any plan was timed");
    if (options.without) return TK_OK;
    if (!out->search.is_improved) {
        out->has_dropped_earlier =
            is_rematch && out->search.has_timed_earlier && !out->search.was_interrupted && unlink(r->path) == 0;
        return TK_OK;
    }
    TK_TRY(tk_tuned_write(r->path, fingerprint, &(tk_tuned){out->search.plan, options.saves_energy}, err));
    out->has_dropped_earlier = has_earlier && !is_rematch;
    out->path = r->path;
    r->path = NULL;
    return tk_engine_set_policy(r->engine, "auto", err); /* which forgets the plans that it had */
}

tk_status tk_tune(tk_engine *engine, int n_tokens, tk_search_options options, tk_tuning *out, tk_error *err)
{
    rig *r = tk_calloc(1, sizeof *r);
    if (!r) return tk_fail_memory(err, "tuning");
    *r = (rig){engine, options.cancel, .input = {.n_tokens = n_tokens, .n_outputs = 1}};
    const tk_status status = tune_on(r, options, out, err);
    tk_sequence_destroy(r->input.sequence);
    tk_plan_free(&r->earlier.plan);
    tk_free(r->path);
    tk_free(r->logits);
    tk_free(r->tokens);
    tk_free(r);
    return status;
}

void tk_tuning_free(tk_tuning *tuning)
{
    tk_plan_free(&tuning->search.plan);
    tk_free(tuning->path);
    *tuning = (tk_tuning){0};
}
