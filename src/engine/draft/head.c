/* An MTP layer attends over the tokens that it has read itself, which need hidden rows. The prefix cache keeps none, so
 * it starts from the end of the prompt, and starts again whenever rows are missing. An assistant reads the model's own
 * keys and values, and so needs only the last row. */
#include "engine/draft/head.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "engine/draft/draft.h"
#include "engine/internal.h"
#include "engine/side_pass.h"

enum { MTP_PROMPT_ROWS = 256 };

typedef struct {
    tk_guess_source source;
    tk_drafting *drafting;
    tk_sampler *sampler;
    const tk_sequence *target;
    tk_shortlist *shortlist;
    size_t width;

    /* An MTP layer's state; NULL in an assistant. Its first n_true tokens were read with the model's own rows, and the
     * last of those was the text's at `true_end - 1`. */
    tk_sequence *sequence;
    int n_true, true_end;

    int n_known, n_read; /* the settled tokens when it last guessed, and those and the guesses that led to `hidden` */
    float *hidden;

    int first_heard, n_heard, capacity;
    float heard[]; /* the model's rows that it has yet to read; then `hidden` */
} head;

int tk_head_prompt_rows(const tk_drafting *drafting)
{
    const tk_model_role role = drafting->engine ? drafting->engine->model->role : TK_ROLE_WHOLE;
    return role == TK_ROLE_MTP_LAYER ? MTP_PROMPT_ROWS : role == TK_ROLE_ASSISTANT;
}

static void forget_heard(head *self, int count)
{
    self->first_heard += count;
    self->n_heard -= count;
    memmove(self->heard, self->heard + count * self->width, self->n_heard * self->width * sizeof(float));
}

void tk_head_hear(tk_guess_source *source, int first, const float *rows, int n_rows)
{
    head *self = (head *)source;
    const int n_skipped = TK_MAX(n_rows - self->capacity, 0);
    first += n_skipped;
    n_rows -= n_skipped;
    if (first < self->first_heard || first > self->first_heard + self->n_heard) self->first_heard = first;
    self->n_heard = first - self->first_heard;
    const int excess = self->n_heard + n_rows - self->capacity;
    if (excess > 0) forget_heard(self, TK_MAX(excess, self->n_heard / 2));
    memcpy(self->heard + self->n_heard * self->width, rows + n_skipped * self->width,
           n_rows * self->width * sizeof *rows);
    self->n_heard += n_rows;
}

/* How many settled tokens it would read now: each follows a row that it has heard. */
static int settled_rows(const head *self, const tk_guess_context *context)
{
    if (context->n_known == self->n_known) return 0;
    const int n_rows = context->n_known - 1 - self->first_heard;
    return n_rows < 1 || n_rows > self->n_heard ? -1 : self->sequence ? n_rows : 1;
}

/* Guesses that another source has made take a pass each, since each needs the row of the one before. */
static double cost_s(tk_guess_source *source, const tk_guess_context *context)
{
    head *self = (head *)source;
    const int n_rows = settled_rows(self, context);
    const int n_passes = n_rows ? 1 + context->n_tokens - context->n_known : context->n_tokens - self->n_read;
    if (n_rows < 0 || n_passes < 1) return INFINITY;
    return n_passes * tk_drafting_cost_s(self->drafting, context, TK_MAX(n_rows, 1));
}

/* A picture's tokens have no embedding in the table, and get the first. */
static tk_status gather_inputs(const head *self, const int32_t *tokens, const float *rows, int count, tk_error *err)
{
    const tk_engine *target = self->drafting->target;
    const tk_op *embed = target->model->ops;
    const size_t width = self->width;
    float *out = self->drafting->inputs, *scratch = out + TK_DRAFT_ROWS * 2 * width;
    for (int i = 0; i < count; i++, out += 2 * width) {
        const int32_t token = tokens[i] >= 0 && tokens[i] < target->model->n_vocab ? tokens[i] : 0;
        TK_TRY(tk_matrix_row(&target->model->matrices[embed->matrix], &target->binding.host->weights[embed->matrix],
                             token, scratch, out, err));
        for (size_t j = 0; j < width; j++) out[j] *= embed->scale;
        memcpy(out + width, rows + i * width, width * sizeof *out);
    }
    return TK_OK;
}

/* Reads tokens, each with its row, and leaves `hidden`. The logits are set unless the pass has none. */
static tk_status read_rows(head *self, const int32_t *tokens, const float *rows, int count, tk_pass pass, tk_error *err)
{
    tk_drafting *drafting = self->drafting;
    TK_TRY(gather_inputs(self, tokens, rows, count, err));
    const tk_input input = {self->sequence, tokens, count, .n_outputs = 1, .embeddings = drafting->inputs};
    pass.inputs = &input;
    pass.n_inputs = 1;
    pass.hidden = self->hidden;
    int failed; /* the model's next pass finds out for itself */
    if (self->sequence) {
        TK_TRY(tk_engine_forward(drafting->engine, &(tk_pass){&input, 1, .cancel = pass.cancel, .hidden = pass.hidden},
                                 err));
        return pass.logits ? tk_engine_score(drafting->target, &pass, &failed, err) : TK_OK;
    }
    /* It was trained to make all guesses of a step from the position of the last settled token. */
    const int32_t position = self->target->length;
    const tk_span span = {self->target->kv.pages, tokens,
                          .depth = position - 1,  .length = 1,
                          .n_outputs = 1,         .embeddings = drafting->inputs,
                          .positions = &position};
    return tk_engine_query(drafting->engine, &span, &pass, &failed, err);
}

static tk_status read_settled(head *self, const tk_guess_context *context, int n_rows, tk_pass pass, tk_error *err)
{
    const int end = context->n_known, room = self->drafting->engine->info.context - TK_MAX_DRAFT;
    n_rows = TK_MAX(TK_MIN(n_rows, room), 1);
    if (self->true_end != end - n_rows || self->n_true + n_rows > room) self->n_true = 0;
    if (self->sequence) tk_sequence_truncate(self->sequence, self->n_true);
    for (int at = end - n_rows; at < end; at += TK_DRAFT_ROWS) {
        const int count = TK_MIN(end - at, TK_DRAFT_ROWS);
        const float *rows = self->heard + (at - 1 - self->first_heard) * self->width;
        TK_TRY(read_rows(self, context->tokens + at, rows, count,
                         at + count == end ? pass : (tk_pass){.cancel = pass.cancel}, err));
    }
    self->n_true += n_rows;
    self->true_end = self->n_known = self->n_read = end;
    forget_heard(self, end - 1 - self->first_heard);
    return TK_OK;
}

static tk_status read_all(head *self, const tk_guess_context *context, int n_rows, tk_error *err)
{
    tk_drafting *drafting = self->drafting;
    const tk_pass unscored = {.cancel = drafting->cancel};
    const tk_pass scored = {.logits = drafting->logits,
                            .cancel = drafting->cancel,
                            .wanted_logits = tk_shortlist_update(self->shortlist, context->tokens, context->n_known)};
    int64_t start_ns = tk_engine_now_ns(drafting->engine);
    if (n_rows)
        TK_TRY(read_settled(self, context, n_rows, context->n_tokens > context->n_known ? unscored : scored, err));
    for (; self->n_read < context->n_tokens; self->n_read++) {
        n_rows = 1;
        start_ns = tk_engine_now_ns(drafting->engine);
        TK_TRY(read_rows(self, context->tokens + self->n_read, self->hidden, 1,
                         self->n_read + 1 < context->n_tokens ? unscored : scored, err));
    }
    tk_drafting_time(drafting, n_rows, start_ns);
    return TK_OK;
}

static bool guess(tk_guess_source *source, const tk_guess_context *context, tk_guess *out)
{
    head *self = (head *)source;
    const int n_rows = settled_rows(self, context);
    if (n_rows < 0 || (!n_rows && context->n_tokens <= self->n_read)) return false;
    if (read_all(self, context, n_rows, &(tk_error){0}) == TK_OK)
        return tk_drafting_choose(self->drafting, self->shortlist, self->sampler, context, out);
    /* Pages have run short, most likely. It gives its own back, and starts again from the next rows. */
    if (self->sequence) tk_sequence_truncate(self->sequence, 0);
    self->n_true = self->n_known = self->n_heard = 0;
    return false;
}

static void destroy(tk_guess_source *source)
{
    head *self = (head *)source;
    tk_sequence_destroy(self->sequence);
    tk_free(self->shortlist);
    tk_free(self);
}

tk_guess_source *tk_head_source(tk_drafting *drafting, tk_sampler *sampler, const tk_sequence *target)
{
    static const tk_guess_methods methods = {{TK_DRAFTING_ODDS}, cost_s, guess, destroy};
    const tk_model *model = drafting->engine->model;
    const size_t width = (size_t)model->width;
    const int capacity = tk_head_prompt_rows(drafting) + TK_MAX_DRAFT;
    head *self = tk_malloc(sizeof *self + ((size_t)capacity + 1) * width * sizeof(float));
    if (!self) return NULL;
    *self =
        (head){{&methods}, drafting, sampler, target, tk_shortlist_create(model->n_vocab), width, .capacity = capacity};
    self->hidden = self->heard + capacity * width;
    if (self->shortlist && (model->role == TK_ROLE_ASSISTANT ||
                            tk_sequence_create(drafting->engine, &self->sequence, &(tk_error){0}) == TK_OK))
        return &self->source;
    destroy(&self->source);
    return NULL;
}
