/* The back end that is a policy of this machine's engine. It can do all that a request may ask. */
#include "base/memory.h"
#include "service/backend/backend.h"

typedef struct {
    const tk_backend_spec *spec;
    const tk_backend_context *context;
} local;

static tk_status create(const tk_backend_spec *spec, const tk_backend_context *context, void **out, tk_error *err)
{
    local *self = *out = tk_malloc(sizeof *self);
    if (!self) return tk_fail_memory(err, "preparing a back end");
    *self = (local){spec, context};
    return TK_OK;
}

static tk_health check_health(void *backend, tk_health_check *check, tk_error *why)
{
    (void)check;
    if (!tk_engine_is_broken(((local *)backend)->context->engine)) return TK_HEALTH_UP;
    tk_fail(why, TK_IO, "a device that is needed has failed");
    return TK_HEALTH_DOWN;
}

static const char *find_lack(void *backend, const tk_backend_request *request)
{
    (void)backend, (void)request;
    return NULL;
}

static tk_status start(void *backend, tk_attempt *attempt, tk_error *err)
{
    const local *self = backend;
    return tk_reply_stream_start(attempt->stream, self->context->scheduler, tk_backend_policy_to_set(self->spec), err);
}

static tk_status read_reply(tk_attempt *attempt, int timeout_ms, const tk_reply_listener *listener, tk_error *err)
{
    return tk_reply_stream_read(attempt->stream, timeout_ms, listener, err);
}

/* The job ends with the attempt's stream. */
static void stop(tk_attempt *attempt)
{
    (void)attempt;
}

static const tk_backend_ops ops = {create, tk_free, check_health, find_lack, start, read_reply, stop};

const tk_backend_kind tk_local_kind = {
    .name = "local",
    .ops = &ops,
    .keys = "tier or watts",
    .reports_cache = true,
    .conversations = TK_MAX_CONVERSATIONS,
};
