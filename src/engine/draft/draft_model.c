/* The draft reads an excerpt of a long text: its start, which attention leans on, and its latest tokens. So a long
 * prompt delays a reply little, and the draft's context may be shorter than the model's. */
#include "engine/draft/draft_model.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

enum {
    START_TOKENS = 64,
    RECENT_TOKENS = 768,
    MOST_ROWS = 256, /* a long prompt is read over several steps, so that no reply stalls */
    SNAPSHOT_GAP = 16,
};

typedef struct {
    tk_guess_source source;
    tk_drafting *drafting;
    tk_sampler *sampler;
    tk_shortlist *shortlist;
    int n_vocab, context, n_start;
    bool is_shared;

    tk_sequence *sequence; /* NULL after a failure */
    int n_skipped;         /* of the text, after its first n_start tokens */
    int n_settled;         /* the sequence's leading tokens that need not be compared again */
} draft;

/* The model may have tokens that the draft lacks. */
static int32_t token_at(const draft *self, const tk_guess_context *context, int index)
{
    const int32_t token = context->tokens[index < self->n_start ? index : index + self->n_skipped];
    return token >= 0 && token < self->n_vocab ? token : 0;
}

/* Cuts the sequence back to where it agrees with the excerpt, and short of the last token, whose logits are wanted. */
static void keep_what_agrees(draft *self, const tk_guess_context *context)
{
    tk_sequence *sequence = self->sequence;
    const int most = TK_MIN(sequence->length, context->n_tokens - self->n_skipped - 1);
    int length = TK_MIN(self->n_settled, most);
    while (length < most && sequence->tokens[length] == token_at(self, context, length)) length++;
    tk_sequence_truncate(sequence, length);
    self->n_settled = TK_MIN(sequence->length, context->n_known - self->n_skipped);
}

static void skip(draft *self, const tk_guess_context *context, int n_skipped)
{
    self->n_skipped = n_skipped;
    self->n_settled = TK_MIN(self->n_settled, self->n_start);
    keep_what_agrees(self, context);
}

/* Returns how many tokens the draft has yet to read, or 0 if they do not fit. */
static int follow_text(draft *self, const tk_guess_context *context)
{
    const int n_recent = TK_MIN(RECENT_TOKENS, self->context / 2), n_kept = self->n_start + n_recent;
    const int most_skipped = TK_MAX(context->n_known - n_kept, 0);
    if (self->n_skipped > most_skipped) skip(self, context, most_skipped); /* it was another reply's */
    keep_what_agrees(self, context);
    const int length = context->n_tokens - self->n_skipped;
    if (length > self->context || length - self->sequence->length > n_kept + MOST_ROWS)
        skip(self, context, most_skipped);
    const int end = context->n_tokens - self->n_skipped;
    return end <= self->context ? end - self->sequence->length : 0;
}

static double cost_s(tk_guess_source *source, const tk_guess_context *context)
{
    draft *self = (draft *)source;
    const int n_rows = self->sequence ? follow_text(self, context) : 0;
    return n_rows ? tk_drafting_cost_s(self->drafting, context, n_rows) : INFINITY;
}

static tk_status read_on(draft *self, const tk_guess_context *context, int n_rows, bool wants_logits)
{
    tk_drafting *drafting = self->drafting;
    int32_t tokens[MOST_ROWS];
    for (int i = 0; i < n_rows; i++) tokens[i] = token_at(self, context, self->sequence->length + i);
    const tk_input input = {self->sequence, tokens, n_rows, .n_outputs = wants_logits};
    const tk_pass pass = {&input,
                          1,
                          drafting->logits,
                          .cancel = drafting->cancel,
                          .plan = n_rows == 1 ? drafting->guest_plan : NULL,
                          .wanted_logits = tk_shortlist_update(self->shortlist, context->tokens, context->n_known)};
    const int64_t start_ns = tk_engine_now_ns(drafting->engine);
    TK_TRY(tk_engine_forward(drafting->engine, &pass, &(tk_error){0}));
    tk_drafting_time(drafting, n_rows, start_ns);
    return TK_OK;
}

/* When pages run short the spare sequence goes first, and then this one. */
static void give_way(draft *self, tk_status status)
{
    if (status == TK_CANCELLED) return;
    tk_sequence **loser = self->drafting->spare ? &self->drafting->spare : &self->sequence;
    tk_sequence_destroy(*loser);
    *loser = NULL;
}

static bool guess(tk_guess_source *source, const tk_guess_context *context, tk_guess *out)
{
    draft *self = (draft *)source;
    const int n_missing = self->sequence ? follow_text(self, context) : 0;
    if (!n_missing) return false;
    /* A recurrent state can go back only to its snapshot, which must follow settled tokens alone. */
    const bool recurs = !tk_model_can_rewind(tk_engine_model(self->drafting->engine));
    const int n_settled = n_missing - (context->n_tokens - context->n_known);
    const int n_rows = TK_MIN(recurs && n_settled > SNAPSHOT_GAP ? n_settled : n_missing, MOST_ROWS);
    const tk_status status = read_on(self, context, n_rows, n_rows == n_missing);
    if (status != TK_OK) {
        give_way(self, status);
        return false;
    }
    if (recurs && n_rows <= n_settled) tk_sequence_snapshot(self->sequence);
    return n_rows == n_missing && tk_drafting_choose(self->drafting, self->shortlist, self->sampler, context, out);
}

static void destroy(tk_guess_source *source)
{
    draft *self = (draft *)source;
    const bool is_kept = self->is_shared && self->sequence && self->sequence->length;
    tk_sequence_destroy(is_kept ? self->drafting->spare : self->sequence);
    if (is_kept) {
        self->drafting->spare = self->sequence;
        self->drafting->spare_skipped = self->n_skipped;
    }
    tk_free(self->shortlist);
    tk_free(self);
}

tk_guess_source *tk_draft_model_source(tk_drafting *drafting, tk_sampler *sampler, const tk_prefix_id *salt)
{
    static const tk_guess_methods methods = {{TK_DRAFTING_ODDS}, cost_s, guess, destroy};
    const int n_vocab = tk_engine_model(drafting->engine)->n_vocab;
    const int context = tk_engine_describe(drafting->engine)->context;
    draft *self = tk_malloc(sizeof *self);
    if (!self) return NULL;
    *self = (draft){{&methods},
                    drafting,
                    sampler,
                    tk_shortlist_create(TK_MIN(n_vocab, tk_engine_model(drafting->target)->n_vocab)),
                    n_vocab,
                    context,
                    .n_start = TK_MIN(START_TOKENS, context / 8),
                    .is_shared = salt != NULL};
    if (!self->shortlist) return &self->source; /* which has no guesses */
    if (salt && drafting->spare && !memcmp(salt, &drafting->spare->salt, sizeof *salt)) {
        self->sequence = drafting->spare;
        self->n_skipped = drafting->spare_skipped;
        drafting->spare = NULL;
    } else if (tk_sequence_create(drafting->engine, &self->sequence, &(tk_error){0}) == TK_OK && salt) {
        self->sequence->salt = *salt;
    }
    return &self->source;
}
