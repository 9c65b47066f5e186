/* engine_growth MODEL FOLDER TOKENS CONVERSATIONS: the engine's processor time and memory outside the arithmetic, which
 * its CPU device is made to skip. It fills both prefix caches with that many different prompts, in a new FOLDER, and
 * then times a new prompt, the same again with its writes, a restart, and the prompt from the disk. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/batch/scheduler_internal.h"
#include "engine/internal.h"

enum { REPLY_TOKENS = 128, TIMED_PROMPTS = 20, VOCABULARY = 256 };

#define CHECK(call)                           \
    do {                                      \
        if ((call) == TK_OK) break;           \
        fprintf(stderr, "%s\n", err.message); \
        exit(1);                              \
    } while (0)

static tk_error err;

static tk_status skip(tk_device *device, const tk_submission *submission, tk_error *unused)
{
    (void)device, (void)submission, (void)unused;
    return TK_OK;
}

static double processor_ms(void)
{
    return (double)clock() * 1000 / CLOCKS_PER_SEC;
}

/* Returns the processor time, the writer's included. */
static double ask(tk_scheduler *scheduler, tk_tokens *prompt, int conversation, int n_tokens, bool is_cached)
{
    for (int i = 0; i < 4; i++, conversation /= VOCABULARY) prompt->ids[i] = conversation % VOCABULARY;
    const tk_job_request request = {prompt,
                                    .generation = {TK_SAMPLER_DEFAULTS, .max_tokens = n_tokens, .ignore_eos = true}};
    scheduler->prefill_ns = 1e12; /* so that the disk is worth using */
    const double start_ms = processor_ms();
    tk_job *job;
    tk_job_event event;
    CHECK(tk_scheduler_submit(scheduler, &request, &job, &err));
    do tk_job_wait(job, 60000, &event);
    while (event.kind < TK_JOB_END);
    if (event.kind == TK_JOB_ERROR || is_cached != (event.cached_tokens + 1 == (int)prompt->count))
        CHECK(tk_fail(&err, TK_INVALID, "%d tokens were cached", event.cached_tokens));
    tk_job_release(job);
    tk_prefix_disk_flush(scheduler->disk);
    return processor_ms() - start_ms;
}

static void measure(tk_engine *engine, const tk_tokenizer *tokenizer, const char *folder, int n_tokens, int n_stored)
{
    tk_tokens prompt = {calloc((size_t)n_tokens, sizeof(int32_t)), (size_t)n_tokens};
    const tk_scheduler_options options = {.disk = {.folder = folder}};
    tk_scheduler *scheduler;
    CHECK(tk_scheduler_create(engine, tokenizer, &options, &scheduler, &err));
    for (int i = 0; i < 2 * n_stored; i++) ask(scheduler, &prompt, i / 2, 1, i % 2);
    double new_ms = 0, again_ms = 0, loaded_ms = 0;
    for (int i = n_stored; i < n_stored + TIMED_PROMPTS; i++) {
        new_ms += ask(scheduler, &prompt, i, REPLY_TOKENS, false);
        again_ms += ask(scheduler, &prompt, i, 1, true);
    }
    const struct mallinfo2 heap = mallinfo2();
    const size_t n_pages = tk_kv_pool_usage(engine->kv).used_pages;
    tk_scheduler_destroy(scheduler);

    const double start_ms = processor_ms();
    CHECK(tk_scheduler_create(engine, tokenizer, &options, &scheduler, &err));
    const double restart_ms = processor_ms() - start_ms;
    for (int i = n_stored; i < n_stored + TIMED_PROMPTS; i++) loaded_ms += ask(scheduler, &prompt, i, 1, true);
    printf("new %.2f ms, again %.2f ms, restart %.1f ms, from disk %.2f ms; %zu pages, heap %.2f MiB\n",
           new_ms / TIMED_PROMPTS, again_ms / TIMED_PROMPTS, restart_ms, loaded_ms / TIMED_PROMPTS, n_pages,
           (double)(heap.uordblks + heap.hblkhd) / TK_MIB);
    tk_scheduler_destroy(scheduler);
    free(prompt.ids);
}

int main(int argc, char **argv)
{
    if (argc != 5) return 2;
    const int n_tokens = (int)strtol(argv[3], NULL, 10), n_stored = (int)strtol(argv[4], NULL, 10);
    const tk_engine_options options = {.threads = 1, .devices = "cpu", .context = n_tokens + REPLY_TOKENS};
    tk_model_file *model_file;
    tk_tokenizer *tokenizer;
    tk_engine *engine;
    CHECK(tk_model_file_open(argv[1], &model_file, &err));
    CHECK(tk_tokenizer_create(model_file, &tokenizer, &err));
    CHECK(tk_engine_create(model_file, &options, &engine, &err));
    tk_device_methods idle = *engine->binding.devices[0]->methods;
    idle.run = skip;
    engine->binding.devices[0]->methods = &idle;
    measure(engine, tokenizer, argv[2], n_tokens, n_stored);
    tk_engine_destroy(engine);
    tk_tokenizer_destroy(tokenizer);
    tk_model_file_destroy(model_file);
    return 0;
}
