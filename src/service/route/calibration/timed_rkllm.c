/* RKLLM, timed from outside its process as a server times it. */
#include "base/memory.h"
#include "service/route/calibration/timed_backend.h"

enum { WAIT_MS = 1000 };

typedef struct {
    tk_timed_backend backend;
    tk_rkllm *rkllm;
    const tk_engine *clock;
} npu;

static tk_status generate(const npu *self, const int32_t *prompt, int n_prompt, int n_output, tk_report *report,
                          tk_error *err)
{
    const tk_tokens tokens = {.ids = (int32_t *)prompt, .count = (size_t)n_prompt};
    const tk_job_request request = {
        .prompt = &tokens, .generation = {.sampling = TK_RKLLM_GREEDY, .max_tokens = n_output, .ignore_eos = true}};
    tk_rkllm_job *job;
    TK_TRY(tk_rkllm_submit(self->rkllm, &request, &job, err));
    tk_job_event event;
    do tk_rkllm_job_wait(job, WAIT_MS, &event);
    while (event.kind < TK_JOB_END);
    const tk_status status = tk_rkllm_job_report(job, report) ? TK_OK : tk_fail(err, event.status, "%s", event.message);
    tk_rkllm_job_release(job);
    return status;
}

static tk_status run(tk_timed_backend *backend, const int32_t *prompt, tk_shape shape, tk_timed_result *out,
                     tk_error *err)
{
    const npu *self = (npu *)backend;
    tk_report report = TK_NO_REPORT;
    bool reloaded;
    TK_TRY(tk_rkllm_fix_length(self->rkllm, shape.output, &reloaded, err));
    if (reloaded && shape.cached > 0) TK_TRY(generate(self, prompt, shape.cached, shape.output, &report, err));

    const int64_t start_ns = tk_engine_now_ns(self->clock);
    TK_TRY(generate(self, prompt, shape.prompt, shape.output, &report, err));
    *out =
        (tk_timed_result){(double)(tk_engine_now_ns(self->clock) - start_ns) / 1e6, report.cached_tokens, "measured"};
    if (report.output_tokens == shape.output) return TK_OK;
    return tk_fail(err, TK_IO,
                   "it made %d tokens, not %d; before 1.3 RKLLM cannot ignore the end of a text, so run this again to "
                   "go on with another prompt",
                   report.output_tokens, shape.output);
}

static void destroy(tk_timed_backend *backend)
{
    tk_free(backend);
}

tk_status tk_timed_create_rkllm(tk_rkllm *rkllm, const tk_engine *clock, tk_timed_backend **out, tk_error *err)
{
    npu *self = tk_malloc(sizeof *self);
    *out = (tk_timed_backend *)self;
    if (!self) return tk_fail_memory(err, "preparing a back end");
    *self = (npu){{run, destroy}, rkllm, clock};
    return TK_OK;
}
