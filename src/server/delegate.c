#include "server/delegate.h"

/* A failure of the runtime is a back end's, like an upstream's, and not this server's. */
static void take_failure(tk_assignment *assignment, tk_status status, const tk_error *err, tk_fault *fault)
{
    if (status == TK_IO)
        tk_assignment_fail(assignment, TK_FAILED, err->message, NULL, fault);
    else
        tk_completion_check_submission(assignment->completion, status, err, fault);
}

static void start_rkllm(tk_delegate *delegate, tk_fault *fault)
{
    tk_completion *completion = delegate->assignment->completion;
    const tk_request job = tk_completion_job(completion, fault);
    if (tk_faulted(fault)) return;
    tk_error err;
    const tk_status status = tk_rkllm_submit(completion->service->fleet->options.rkllm, &job,
                                             !completion->request.stream, &delegate->job, &err);
    take_failure(delegate->assignment, status, &err, fault);
}

static void advance_rkllm(tk_delegate *delegate, int timeout_ms, tk_fault *fault)
{
    tk_assignment *assignment = delegate->assignment;
    if (tk_assignment_is_cancelled(assignment, fault)) return;
    tk_event event;
    tk_report report;
    tk_rkllm_job_wait(delegate->job, timeout_ms, &event);
    if (tk_rkllm_job_report(delegate->job, &report)) tk_assignment_finish(assignment, TK_SERVED, &report);
    if (event.kind == TK_EVENT_ERROR) {
        tk_error err;
        take_failure(assignment, tk_fail(&err, event.status, "%s", event.message), &err, fault);
    } else {
        tk_completion_take(assignment->completion, &event, fault);
    }
}

void tk_delegate_start(tk_delegate *delegate, tk_assignment *assignment, tk_exchange *exchange)
{
    delegate->assignment = assignment;
    if (tk_backend_is_rkllm(assignment->backend)) {
        start_rkllm(delegate, &exchange->fault);
        return;
    }
    assignment->completion->prompt_tokens = assignment->ticket.expected.prompt;
    delegate->translation = (tk_translation){.completion = assignment->completion};
    tk_relay_start_translated(&delegate->relay, assignment, &delegate->translation, exchange);
}

void tk_delegate_advance(tk_delegate *delegate, int timeout_ms, tk_exchange *exchange)
{
    if (delegate->job)
        advance_rkllm(delegate, timeout_ms, &exchange->fault);
    else
        tk_relay_advance(&delegate->relay, timeout_ms, exchange);
}

void tk_delegate_end(tk_delegate *delegate)
{
    tk_rkllm_job_release(delegate->job);
    tk_relay_end(&delegate->relay);
    tk_translation_free(&delegate->translation);
    *delegate = (tk_delegate){0};
}
