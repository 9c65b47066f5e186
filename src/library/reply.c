/* troika.h: generating a reply. */
#include <string.h>

#include "base/random.h"
#include "base/util.h"
#include "library/internal.h"

#define REPLY_STRUCT TK_LIBRARY_STRUCT(troika_reply, total_ms)

typedef struct {
    troika_model *model;
    troika_generate_options options;
} request;

static tk_status check_range(const char *name, float value, float least, float most, tk_error *err)
{
    if (value >= least && value <= most) return TK_OK;
    return tk_fail(err, TK_INVALID, "%s is %g: want %g to %g", name, (double)value, (double)least, (double)most);
}

static tk_status translate(const troika_generate_options *from, tk_generation_options *to, tk_error *err)
{
    TK_TRY(tk_library_check_flags(from->flags, TROIKA_GENERATE_CONTINUE | TROIKA_GENERATE_IGNORE_EOS, err));
    TK_TRY(check_range("temperature", from->temperature, 0, 1e6F, err));
    TK_TRY(check_range("top_p", from->top_p, 0, 1, err));
    TK_TRY(check_range("min_p", from->min_p, 0, 1, err));
    TK_TRY(check_range("repeat_penalty", from->repeat_penalty, 1e-3F, 1e6F, err));
    *to = (tk_generation_options){
        .sampling = TK_SAMPLER_DEFAULTS,
        .stops = from->stops,
        .max_tokens = from->max_tokens,
        .ignore_eos = from->flags & TROIKA_GENERATE_IGNORE_EOS,
        .starts_text = !(from->flags & TROIKA_GENERATE_CONTINUE),
    };
    while (from->stops && from->stops[to->n_stops]) to->n_stops++;
    to->sampling.temperature = from->temperature;
    to->sampling.top_k = from->top_k;
    to->sampling.top_p = from->top_p;
    to->sampling.min_p = from->min_p;
    to->sampling.repeat_penalty = from->repeat_penalty;
    to->sampling.seed = from->seed ? from->seed : tk_random_seed();
    return TK_OK;
}

static tk_status pass_text_on(void *context, const char *text, size_t size_bytes, tk_error *err)
{
    (void)err;
    request *r = context;
    if (r->options.on_text && !r->options.on_text(r->options.user, text, size_bytes)) {
        r->options.on_text = NULL; /* text that was held back for a stop string is not pressed on it */
        troika_cancel(r->model);
    }
    return TK_OK;
}

static troika_finish public_finish(tk_finish finish)
{
    switch (finish) {
    case TK_FINISH_END_OF_TURN: return TROIKA_FINISH_END_OF_TURN;
    case TK_FINISH_STOP_STRING: return TROIKA_FINISH_STOP_STRING;
    case TK_FINISH_MAX_TOKENS: return TROIKA_FINISH_MAX_TOKENS;
    case TK_FINISH_CONTEXT_FULL: return TROIKA_FINISH_CONTEXT_FULL;
    case TK_FINISH_NONE:
    case TK_FINISH_CANCELLED: break;
    }
    return TROIKA_FINISH_CANCELLED;
}

/* Fields that a newer caller has and this library lacks read as zero. */
static tk_status give_reply(troika_model *model, troika_reply *theirs, size_t size_bytes, tk_error *err)
{
    const tk_reply *reply = tk_generation_reply(model->generation);
    tk_free(model->text);
    model->text = tk_strndup(reply->text, reply->text_bytes); /* the original runs on into the stop string */
    if (!model->text) return tk_fail_memory(err, "keeping the reply");
    const troika_reply ours = {
        .size = size_bytes,
        .text = model->text,
        .text_bytes = reply->text_bytes,
        .tokens = reply->tokens,
        .n_tokens = reply->n_tokens,
        .prompt_tokens = reply->prompt_tokens,
        .cached_tokens = reply->cached_tokens,
        .finish = public_finish(reply->finish),
        .first_token_ms = reply->first_token_ms,
        .total_ms = reply->total_ms,
    };
    memset(theirs, 0, size_bytes);
    memcpy(theirs, &ours, TK_MIN(size_bytes, sizeof ours));
    return TK_OK;
}

static tk_status generate(troika_model *model, const tk_tokens *prompt, const troika_generate_options *wanted,
                          troika_reply *reply, tk_error *err)
{
    request r = {model, TROIKA_GENERATE_OPTIONS_INIT};
    tk_generation_options options;
    size_t reply_bytes = 0;
    TK_TRY(tk_library_take_options(TK_LIBRARY_STRUCT(troika_generate_options, user), wanted, &r.options, err));
    TK_TRY(translate(&r.options, &options, err));
    if (reply) TK_TRY(tk_library_struct_size(REPLY_STRUCT, reply, &reply_bytes, err));

    /* The prompt may be the last reply's tokens, so those are released only once it has been copied. */
    tk_generation *generation;
    TK_TRY(tk_generation_create(model->engine, model->tokenizer, model->sequence, prompt, &options, &generation, err));
    tk_generation_destroy(model->generation);
    model->generation = generation;
    TK_TRY(tk_generation_run(generation, &(tk_listener){pass_text_on, &r, &model->cancel}, err));
    return reply ? give_reply(model, reply, reply_bytes, err) : TK_OK;
}

troika_status troika_generate(troika_model *model, const int32_t *prompt, size_t n_tokens,
                              const troika_generate_options *options, troika_reply *reply, troika_error *error)
{
    tk_error err;
    if (atomic_exchange(&model->is_generating, true))
        return tk_library_outcome(tk_fail(&err, TK_BUSY, "this model is already generating"), &err, error);
    atomic_store(&model->cancel, false);
    const tk_tokens tokens = {(int32_t *)prompt, n_tokens, n_tokens};
    const tk_status status = generate(model, &tokens, options, reply, &err);
    atomic_store(&model->is_generating, false);
    return tk_library_outcome(status, &err, error);
}

void troika_cancel(troika_model *model)
{
    atomic_store(&model->cancel, true);
}
