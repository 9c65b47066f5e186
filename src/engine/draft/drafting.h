/* What the sources that run an engine's draft share: its speed, and the way from its logits to a guess. Only the thread
 * that uses the engine may call these. */
#ifndef TK_DRAFTING_H
#define TK_DRAFTING_H

#include "engine/draft/shortlist.h"
#include "engine/draft/source.h"
#include "engine/sample/sampler.h"
#include "engine/sequence.h"

enum { TK_DRAFT_ROWS = 64 }; /* in a draft's micro-batch: it reads a prompt only once, so a small workspace will do */

/* One for all replies of an engine. */
typedef struct {
    tk_engine *engine;         /* the draft's; NULL if there is none */
    tk_engine *target;         /* the one that it guesses for */
    const atomic_bool *cancel; /* as in a pass */
    const tk_plan *guest_plan; /* for one token, while the draft runs beside a check (ahead.h); otherwise NULL */
    float *logits;             /* room for either vocabulary */
    float *inputs;             /* a head's: TK_DRAFT_ROWS rows, and one of scratch */

    double pass_s, row_s; /* a short pass, and each row of a long one; 0 before any measure */
    int n_passes;         /* counted until the draft has had its trial */

    tk_sequence *spare; /* a draft model's for the last reply, from which its conversation can go on */
    int spare_skipped;
} tk_drafting;

/* It is freed after its sources, and after a failure too. */
tk_status tk_drafting_init(tk_drafting *drafting, tk_engine *target, const atomic_bool *cancel, tk_error *err);
void tk_drafting_free(tk_drafting *drafting);

/* What a guess would take for which the draft must read so many tokens. */
double tk_drafting_cost_s(tk_drafting *drafting, const tk_guess_context *context, int n_rows);

/* Learns from the reading of so many, which began at that time on the engine's clock. */
void tk_drafting_time(tk_drafting *drafting, int n_rows, int64_t start_ns);

/* The token that the reply's sampler would choose from `drafting->logits`, of which the shortlist's are set. */
bool tk_drafting_choose(tk_drafting *drafting, const tk_shortlist *shortlist, tk_sampler *sampler,
                        const tk_guess_context *context, tk_guess *out);

/* That a guess of each grade is right, as counted for SmolLM2-135M drafting for SmolLM2-1.7B. */
#define TK_DRAFTING_ODDS 0.15, 0.27, 0.38, 0.5, 0.68, 0.83, 0.94, 0.98

#endif
