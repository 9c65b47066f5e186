#include "engine/draft/drafting.h"

#include <math.h>

#include "base/memory.h"
#include "engine/internal.h"

enum {
    SHORT_PASS = 4, /* rows that take about as long as one */
    LONG_PASS = 16, /* from here on, a pass takes its time by the row */
    TRIAL_PASSES = 8,
};

#define TRIAL_COST 0.1    /* of a plain pass: the most that a draft is taken to cost until it has been tried */
#define ROW_COST 0.1      /* of a short pass, until a long one has been timed */
#define IDLE_FADING 0.998 /* a draft that has been too slow is tried again in the end */

tk_status tk_drafting_init(tk_drafting *drafting, tk_engine *target, const atomic_bool *cancel, tk_error *err)
{
    *drafting = (tk_drafting){target->draft, target, .cancel = cancel};
    if (!drafting->engine) return TK_OK;
    const tk_model *model = drafting->engine->model;
    const size_t input_floats = model->role == TK_ROLE_WHOLE ? 0 : (TK_DRAFT_ROWS + 1) * 2 * (size_t)model->width;
    drafting->logits = tk_calloc((size_t)TK_MAX(model->n_vocab, target->model->n_vocab), sizeof(float));
    drafting->inputs = tk_calloc(input_floats, sizeof(float));
    return drafting->logits && drafting->inputs ? TK_OK : tk_fail_memory(err, "preparing the draft");
}

void tk_drafting_free(tk_drafting *drafting)
{
    tk_sequence_destroy(drafting->spare);
    tk_free(drafting->logits);
    tk_free(drafting->inputs);
}

/* Tokens that the draft has yet to read are read once, so the rest of the reply shares their cost. */
double tk_drafting_cost_s(tk_drafting *drafting, const tk_guess_context *context, int n_rows)
{
    if (context->n_tokens == context->n_known) drafting->pass_s *= IDLE_FADING;
    double pass_s = drafting->pass_s;
    if (drafting->n_passes < TRIAL_PASSES) pass_s = fmin(pass_s > 0 ? pass_s : INFINITY, TRIAL_COST * context->plain_s);
    const double row_s = drafting->row_s > 0 ? fmin(drafting->row_s, pass_s) : ROW_COST * pass_s;
    return pass_s + (n_rows - 1) * row_s / context->n_to_come;
}

/* One pass that another program has held up moves the mean only a little. */
static void update_mean(double *mean, double value)
{
    *mean = *mean > 0 ? *mean + (fmin(value, 2 * *mean) - *mean) / 4 : value;
}

void tk_drafting_time(tk_drafting *drafting, int n_rows, int64_t start_ns)
{
    if (drafting->guest_plan) return; /* which has waited for devices */
    const double seconds = (double)(tk_engine_now_ns(drafting->engine) - start_ns) * 1e-9;
    if (n_rows >= LONG_PASS) update_mean(&drafting->row_s, seconds / n_rows);
    if (n_rows <= SHORT_PASS || drafting->pass_s == 0)
        update_mean(&drafting->pass_s, seconds / ceil((double)n_rows / LONG_PASS));
    drafting->n_passes += drafting->n_passes < TRIAL_PASSES;
}

bool tk_drafting_choose(tk_drafting *drafting, const tk_shortlist *shortlist, tk_sampler *sampler,
                        const tk_guess_context *context, tk_guess *out)
{
    static const double ends[TK_GUESS_GRADES - 1] = {0.2, 0.3, 0.4, 0.55, 0.7, 0.85, 0.95};
    tk_shortlist_ban_others(shortlist, drafting->logits, drafting->target->model->n_vocab);
    *out = (tk_guess){0};
    const double certainty = tk_sampler_foresee(sampler, drafting->logits, context->tokens, context->n_tokens,
                                                context->n_tokens - context->n_known, &out->token);
    while (out->grade < TK_GUESS_GRADES - 1 && certainty >= ends[out->grade]) out->grade++;
    return certainty > 0;
}
