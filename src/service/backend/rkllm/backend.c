/* RKLLM as a back end. It is given tokens and gives tokens, so its replies are parsed as the local engine's are. */
#include "image/data_url.h"
#include "service/backend/needs.h"
#include "service/backend/rkllm/runtime.h"

static tk_status create(const tk_backend_spec *spec, const tk_backend_context *context, void **out, tk_error *err)
{
    const tk_rkllm_options options = {spec, context->tokenizer, context->defaults.sampling,
                                      context->defaults.ignore_eos, context->timeout_s};
    tk_rkllm *rkllm;
    TK_TRY(tk_rkllm_create(&options, &rkllm, err));
    *out = rkllm;
    return TK_OK;
}

static void destroy(void *rkllm)
{
    tk_rkllm_destroy(rkllm);
}

/* A runtime that hangs is killed in the end, so one that has become idle works again. */
static tk_health check_health(void *rkllm, tk_health_check *check, tk_error *why)
{
    if (check->is_stalled && !tk_rkllm_is_idle(rkllm)) return TK_HEALTH_UNKNOWN;
    return tk_rkllm_check(rkllm, why) == TK_OK ? TK_HEALTH_UP : TK_HEALTH_DOWN;
}

static const char *find_lack(void *rkllm, const tk_backend_request *request)
{
    const tk_turn_request *chat = &request->reply.chat;
    if (tk_needs_format(&request->reply) || tk_needs_strict_calls(chat) ||
        (tk_offers_tools(chat) && chat->single_call) || chat->reasoning_budget > 0)
        return "schemas, forced or strict tool calls, or budgets for reasoning";
    if (tk_count_image_parts(chat->messages)) return "images";
    if (tk_needs_seed(request)) return "seed";
    return tk_rkllm_find_lack(rkllm, &request->reply.generation);
}

static tk_status start(void *rkllm, tk_attempt *attempt, tk_error *err)
{
    tk_job_request request;
    tk_rkllm_job *job;
    TK_TRY(tk_reply_stream_job(attempt->stream, &request, err));
    TK_TRY(tk_rkllm_submit(rkllm, &request, &job, err));
    attempt->state = job;
    return TK_OK;
}

static tk_status read_reply(tk_attempt *attempt, int timeout_ms, const tk_reply_listener *listener, tk_error *err)
{
    tk_job_event event;
    tk_rkllm_job_wait(attempt->state, timeout_ms, &event);
    tk_rkllm_job_report(attempt->state, &attempt->report);
    return tk_reply_stream_feed(attempt->stream, &event, listener, err);
}

static void stop(tk_attempt *attempt)
{
    tk_rkllm_job_release(attempt->state);
}

static const tk_backend_ops ops = {create, destroy, check_health, find_lack, start, read_reply, stop};

const tk_backend_kind tk_rkllm_kind = {
    .name = "rkllm",
    .ops = &ops,
    .scheme = "rkllm:",
    .keys = "context, version, check-answer, for, tier, watts or queue",
    .only_one = "only one back end may be RKLLM, since two on one NPU can crash the kernel",
    .reports_cache = true,
    .forgets_unfinished = true,
    .conversations = 1,
};
