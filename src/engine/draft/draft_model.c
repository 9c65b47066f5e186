#include "engine/draft/draft_model.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

enum {
    SHORT_PASS = 2,  /* rows: after a step whose guesses were all right, the draft lacks two tokens */
    LONG_PASS = 16,  /* from here on, a pass takes its time by the row */
    MOST_ROWS = 256, /* a long prompt is read over several steps, so that no reply stalls */
    TRIAL_PASSES = 8,
};

#define TRIAL_COST 0.1    /* of a plain pass: the most that a draft is taken to cost until it has been tried */
#define ROW_COST 0.1      /* of a short pass, until a long one has been timed */
#define IDLE_FADING 0.998 /* a draft that has been too slow is tried again in the end */
#define NEGLIGIBLE 8.0F   /* a logit this far below the best adds nothing to the softmax */

typedef struct {
    tk_guess_source source;
    tk_draft_model *model;
    tk_sequence *sequence; /* NULL after a failure */
    int n_settled;         /* the sequence's leading tokens that need not be compared again */
    bool is_shared;
} draft;

void tk_draft_model_free(tk_draft_model *model)
{
    tk_sequence_destroy(model->spare);
    tk_free(model->logits);
}

/* Cuts the sequence back to where it agrees with the text, and short of the last token, whose logits are wanted. */
static void drop_wrong_guesses(draft *self, const tk_guess_context *context)
{
    tk_sequence *sequence = self->sequence;
    const int most = TK_MIN(sequence->length, context->n_tokens - 1);
    int length = TK_MIN(self->n_settled, most);
    while (length < most && sequence->tokens[length] == context->tokens[length]) length++;
    tk_sequence_truncate(sequence, length);
    self->n_settled = TK_MIN(sequence->length, context->n_known);
}

/* Tokens that the draft has yet to read are read once, so the rest of the reply shares their cost. */
static double cost_s(tk_guess_source *source, const tk_guess_context *context)
{
    draft *self = (draft *)source;
    tk_draft_model *model = self->model;
    if (!self->sequence || context->n_tokens > tk_engine_describe(model->engine)->context) return INFINITY;
    drop_wrong_guesses(self, context);
    if (context->n_tokens == context->n_known) model->pass_s *= IDLE_FADING;
    double pass_s = model->pass_s;
    if (model->n_passes < TRIAL_PASSES) pass_s = fmin(pass_s > 0 ? pass_s : INFINITY, TRIAL_COST * context->plain_s);
    const double row_s = model->row_s > 0 ? fmin(model->row_s, pass_s) : ROW_COST * pass_s;
    return pass_s + (context->n_tokens - self->sequence->length - 1) * row_s / context->n_to_come;
}

/* One pass that another program has held up moves the mean only a little. */
static void update_mean(double *mean, double value)
{
    *mean = *mean > 0 ? *mean + (fmin(value, 2 * *mean) - *mean) / 4 : value;
}

/* Appends the text up to `end`. Of its logits, the first `n_scored` are computed. */
static tk_status read_until(draft *self, const tk_guess_context *context, int end, int n_scored)
{
    tk_draft_model *model = self->model;
    const int length = self->sequence->length, n_rows = end - length;
    const tk_input input = {self->sequence, context->tokens + length, n_rows, .n_outputs = n_scored > 0};
    const tk_pass pass = {&input, 1, model->logits, .cancel = model->cancel};
    const int64_t start_ns = tk_engine_now_ns(model->engine);
    TK_TRY(tk_engine_forward(model->engine, &pass, &(tk_error){0}));
    const double seconds = (double)(tk_engine_now_ns(model->engine) - start_ns) * 1e-9;
    if (n_rows >= LONG_PASS) update_mean(&model->row_s, seconds / n_rows);
    if (n_rows <= SHORT_PASS || model->pass_s == 0)
        update_mean(&model->pass_s, seconds / TK_CEIL_DIV(n_rows, LONG_PASS));
    model->n_passes += model->n_passes < TRIAL_PASSES;
    /* A recurrent state can go back only to its snapshot. */
    if (end <= context->n_known && !tk_model_can_rewind(tk_engine_model(model->engine)))
        tk_sequence_snapshot(self->sequence);
    return TK_OK;
}

/* The likeliest token, graded by its probability. */
static tk_guess likeliest(const float *logits, int n_scored)
{
    static const float ends[TK_GUESS_GRADES - 1] = {0.2F, 0.3F, 0.4F, 0.55F, 0.7F, 0.85F, 0.95F};
    tk_guess best = {0};
    float highest = logits[0], total = 0;
    for (int token = 0; token < n_scored; token++) {
        if (logits[token] < highest - NEGLIGIBLE) continue;
        if (logits[token] > highest) {
            total *= expf(highest - logits[token]);
            highest = logits[token];
            best.token = token;
        }
        total += expf(logits[token] - highest);
    }
    while (best.grade < TK_GUESS_GRADES - 1 && 1 / total >= ends[best.grade]) best.grade++;
    return best;
}

/* When pages run short the spare sequence goes first, and then this one. */
static void give_way(draft *self, tk_status status)
{
    if (status == TK_CANCELLED) return;
    tk_sequence **loser = self->model->spare ? &self->model->spare : &self->sequence;
    tk_sequence_destroy(*loser);
    *loser = NULL;
}

static bool guess(tk_guess_source *source, const tk_guess_context *context, tk_guess *out)
{
    draft *self = (draft *)source;
    if (!self->sequence) return false;
    drop_wrong_guesses(self, context);
    const bool needs_snapshot = !tk_model_can_rewind(tk_engine_model(self->model->engine)) &&
                                self->sequence->length + LONG_PASS < context->n_known;
    const int end = TK_MIN(needs_snapshot ? context->n_known : context->n_tokens, self->sequence->length + MOST_ROWS);
    const int n_scored = end == context->n_tokens ? self->model->n_vocab : 0;
    const tk_status status = read_until(self, context, end, n_scored);
    if (status != TK_OK) give_way(self, status);
    if (status != TK_OK || !n_scored) return false;
    *out = likeliest(self->model->logits, n_scored);
    return true;
}

static void destroy(tk_guess_source *source)
{
    draft *self = (draft *)source;
    const bool is_kept = self->is_shared && self->sequence && self->sequence->length;
    tk_sequence_destroy(is_kept ? self->model->spare : self->sequence);
    if (is_kept) self->model->spare = self->sequence;
    tk_free(self);
}

tk_guess_source *tk_draft_model_source(tk_draft_model *model, const tk_prefix_id *salt)
{
    static const tk_guess_methods methods = {{0.3, 0.35, 0.45, 0.55, 0.65, 0.8, 0.9, 0.97}, cost_s, guess, destroy};
    if (!model->logits) model->logits = tk_calloc((size_t)tk_engine_model(model->engine)->n_vocab, sizeof(float));
    draft *self = model->logits ? tk_malloc(sizeof *self) : NULL;
    if (!self) return NULL;
    *self = (draft){{&methods}, model, .is_shared = salt != NULL};
    if (salt && model->spare && !memcmp(salt, &model->spare->salt, sizeof *salt)) {
        self->sequence = model->spare;
        model->spare = NULL;
    } else if (tk_sequence_create(model->engine, &self->sequence, &(tk_error){0}) == TK_OK && salt) {
        self->sequence->salt = *salt;
    }
    return &self->source;
}
