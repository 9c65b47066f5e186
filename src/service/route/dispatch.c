#include "service/route/dispatch.h"

#include "base/memory.h"
#include "service/route/estimate.h"

static const tk_backend_specs *backends_of(const tk_dispatch *self)
{
    return self->fleet->options.routing.backends;
}

static tk_status render(tk_dispatch *self, tk_reply_stream **out, tk_error *err)
{
    const tk_backend_context *context = &self->fleet->options.context;
    return tk_reply_stream_create(context->dialect, context->tokenizer, &self->request.reply, out, err);
}

tk_status tk_dispatch_create(tk_fleet *fleet, const tk_backend_request *request, tk_dispatch **out, tk_error *err)
{
    tk_dispatch *self = *out = tk_malloc(sizeof *self);
    if (!self) return tk_fail_memory(err, "starting a reply");
    const tk_generation_options *generation = &request->reply.generation;
    *self = (tk_dispatch){.fleet = fleet, .request = *request};
    self->query = (tk_query){
        .prompt.owner = request->reply.cache_salt.words[0],
        .max_output = generation->max_tokens,
        .exact_output = generation->ignore_eos && generation->n_stops == 0,
        .no_cache = request->reply.no_cache,
    };
    const tk_status status = render(self, &self->attempt.stream, err);
    if (status != TK_OK) {
        tk_dispatch_destroy(self);
        *out = NULL;
    }
    return status;
}

static void tell_router(tk_dispatch *self, tk_outcome outcome)
{
    if (!self->has_ticket) return;
    self->has_ticket = false;
    tk_router_finish(self->fleet->router, &self->ticket, outcome, &self->attempt.report, tk_fleet_now_ns(self->fleet));
}

/* Keeps the stream, which the router's query points into. */
static void end_attempt(tk_dispatch *self)
{
    tell_router(self, TK_ABANDONED);
    if (self->is_started) self->backend->kind->ops->stop(&self->attempt);
    self->is_started = false;
    tk_buffer_free(&self->attempt.relayed);
}

void tk_dispatch_destroy(tk_dispatch *dispatch)
{
    if (!dispatch) return;
    end_attempt(dispatch);
    tk_reply_stream_destroy(dispatch->attempt.stream);
    tk_free(dispatch);
}

/* A remote back end tokenizes for itself, so a long text that may go to one is only sampled. */
static tk_status count_prompt(tk_dispatch *self, bool may_estimate, tk_error *err)
{
    const tk_buffer *text = tk_reply_stream_prompt_text(self->attempt.stream);
    tk_route_prompt *prompt = &self->query.prompt;
    prompt->bytes = text->data;
    prompt->size_bytes = text->size;
    if (may_estimate && text->size > TK_ESTIMATE_BYTES)
        return tk_estimate_tokens(self->fleet->options.context.tokenizer, text, &prompt->n_tokens, err);
    const tk_tokens *tokens;
    TK_TRY(tk_reply_stream_prompt(self->attempt.stream, &tokens, err));
    prompt->n_tokens = (int)tokens->count;
    if (text->size == 0) prompt->bytes = tokens->ids, prompt->size_bytes = tokens->count * sizeof *tokens->ids;
    return tokens->count > 0 ? TK_OK : tk_fail(err, TK_INVALID, "the prompt is empty");
}

tk_status tk_dispatch_allow(tk_dispatch *dispatch, tk_backend_set wanted, long min_tier, tk_error *err)
{
    const tk_backend_specs *backends = backends_of(dispatch);
    bool has_remote = false;
    tk_fail(err, TK_NOT_FOUND, "no back end that may serve this has tier %ld or above", min_tier);
    for (int b = 0; b < backends->count; b++) {
        const tk_backend_spec *spec = &backends->items[b];
        if (!(wanted >> b & 1) || spec->tier < min_tier) continue;
        const char *lack = spec->kind->ops->find_lack(dispatch->fleet->backends[b], &dispatch->request);
        if (lack) {
            tk_fail(err, TK_NOT_FOUND, "no back end can serve this: %s has no %s", spec->name, lack);
            continue;
        }
        dispatch->query.allowed |= 1U << b;
        has_remote |= tk_backend_is_remote(spec);
    }
    return dispatch->query.allowed ? count_prompt(dispatch, has_remote, err) : TK_NOT_FOUND;
}

bool tk_dispatch_next(tk_dispatch *dispatch)
{
    end_attempt(dispatch);
    tk_fleet *fleet = dispatch->fleet;
    dispatch->has_ticket = tk_router_assign(fleet->router, &dispatch->query, tk_fleet_now_ns(fleet), &dispatch->ticket);
    if (!dispatch->has_ticket) return false;
    dispatch->backend = &backends_of(dispatch)->items[dispatch->ticket.backend];
    dispatch->query.allowed &= ~(1U << dispatch->ticket.backend);
    return true;
}

bool tk_dispatch_has_next(const tk_dispatch *dispatch)
{
    return dispatch->query.allowed != 0;
}

static tk_status take_failure(tk_dispatch *self, tk_status status, tk_error *err)
{
    if (status == TK_OK) return TK_OK;
    const bool has_failed = status == TK_IO && !self->attempt.is_sound;
    tell_router(self, !has_failed ? TK_REFUSED : self->attempt.timed_out ? TK_TIMED_OUT : TK_FAILED);
    if (status != TK_IO || tk_backend_is_local(self->backend)) return status;
    tk_fail_within(err, status, "back end %s failed", self->backend->name);
    tk_log_line(&self->fleet->options.log, err->message);
    return *self->attempt.detail ? tk_fail(err, status, "%s: %s", err->message, self->attempt.detail) : status;
}

/* A parser and a constraint cannot be wound back, so each attempt after the first renders the request anew. */
static tk_status prepare_attempt(tk_dispatch *self, tk_error *err)
{
    tk_attempt *attempt = &self->attempt;
    const bool is_first = !attempt->request, is_remote = tk_backend_is_remote(self->backend);
    *attempt = (tk_attempt){&self->request, attempt->stream, .report = TK_NO_REPORT};
    self->n_events = 0;
    if (!is_first) {
        tk_reply_stream *fresh;
        TK_TRY(render(self, &fresh, err));
        tk_reply_stream_destroy(attempt->stream);
        attempt->stream = fresh;
    }
    if (!is_first || !is_remote) TK_TRY(count_prompt(self, is_remote, err));
    attempt->prompt_tokens = self->query.prompt.n_tokens;
    return is_remote ? TK_OK : tk_reply_stream_prompt(attempt->stream, &attempt->prompt, err);
}

tk_status tk_dispatch_start(tk_dispatch *dispatch, tk_error *err)
{
    tk_status status = prepare_attempt(dispatch, err);
    dispatch->is_started = status == TK_OK;
    void *backend = dispatch->fleet->backends[dispatch->ticket.backend];
    if (status == TK_OK) status = dispatch->backend->kind->ops->start(backend, &dispatch->attempt, err);
    return take_failure(dispatch, status, err);
}

static void hear(void *context, const tk_reply_event *event)
{
    tk_dispatch *self = context;
    tk_attempt *attempt = &self->attempt;
    const tk_reply *reply = event->kind == TK_REPLY_END ? event->reply : NULL;
    self->is_cancelled = reply && reply->finish == TK_FINISH_CANCELLED;
    if (self->is_cancelled) return;
    self->n_events += event->kind != TK_REPLY_PROMPT_TOKEN; /* the scored prompt is sent whole, with what follows it */
    attempt->n_outputs += event->kind == TK_REPLY_TOKEN;
    attempt->has_ended |= reply != NULL;
    if (reply && !attempt->report.finished)
        attempt->report = (tk_report){
            .prompt_tokens = reply->prompt_tokens,
            .cached_tokens = reply->cached_tokens,
            .output_tokens = reply->n_tokens,
            .finished = true,
            .cut = reply->finish == TK_FINISH_MAX_TOKENS || reply->finish == TK_FINISH_CONTEXT_FULL,
        };
    self->listener->hear(self->listener->context, event);
}

tk_status tk_dispatch_read(tk_dispatch *dispatch, int timeout_ms, const tk_reply_listener *listener, tk_error *err)
{
    tk_fleet *fleet = dispatch->fleet;
    tk_attempt *attempt = &dispatch->attempt;
    const int outputs_before = attempt->n_outputs;
    dispatch->listener = listener;
    /* The scheduler cancels its own jobs, and those that had finished by then are still delivered. */
    dispatch->is_cancelled = !tk_backend_is_local(dispatch->backend) && atomic_load(&fleet->cancelled);
    tk_status status = TK_OK;
    if (!dispatch->is_cancelled)
        status = dispatch->backend->kind->ops->read(attempt, timeout_ms, &(tk_reply_listener){hear, dispatch}, err);
    if (dispatch->is_cancelled)
        status = tk_fail(err, TK_CANCELLED, "the server shut down before the reply was finished");
    if (status == TK_OK && attempt->relayed.failed) status = tk_fail_memory(err, "passing a reply on");
    if (dispatch->has_ticket && attempt->n_outputs > outputs_before)
        tk_router_saw_output(fleet->router, &dispatch->ticket, tk_fleet_now_ns(fleet));
    if (status == TK_OK && attempt->report.finished) tell_router(dispatch, TK_SERVED);
    return take_failure(dispatch, status, err);
}
