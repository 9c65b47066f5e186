#include "support/served.h"

#include "engine/internal.h"
#include "support/test.h"

loaded_model load_with_pages(const char *path, tk_engine_options options, size_t n_pages)
{
    options.memory_bytes = 256 * TK_MIB;
    loaded_model model = load_model(path, options);
    const tk_kv_usage pool = tk_kv_pool_usage(model.engine->kv);
    unload_model(&model);
    options.memory_bytes -= (pool.max_pages - n_pages) * pool.page_bytes;
    model = load_model(path, options);
    assert_int_equal(tk_kv_pool_usage(model.engine->kv).max_pages, n_pages);
    return model;
}

served serve(loaded_model model, tk_scheduler_options options)
{
    tk_error err;
    served server = {.model = model};
    assert_ok(tk_tokenizer_create(model.model_file, &server.tokenizer, &err));
    assert_ok(tk_scheduler_create(model.engine, server.tokenizer, &options, &server.scheduler, &err));
    return server;
}

void stop_serving(served *server)
{
    tk_scheduler_destroy(server->scheduler);
    assert_int_equal(tk_kv_pool_usage(server->model.engine->kv).used_pages, 0);
    tk_tokenizer_destroy(server->tokenizer);
    unload_model(&server->model);
}

tk_job_request request_for(const tk_tokens *prompt, int n_tokens)
{
    return (tk_job_request){
        .prompt = prompt,
        .generation = {.sampling = TK_SAMPLER_DEFAULTS, .max_tokens = n_tokens, .ignore_eos = true, .logprobs = true},
    };
}

tk_job *submit(const served *server, const tk_job_request *request)
{
    tk_error err;
    tk_job *job;
    assert_ok(tk_scheduler_submit(server->scheduler, request, &job, &err));
    return job;
}

static answer answer_of(const tk_reply *reply)
{
    answer whole = {
        .text_bytes = reply->text_bytes,
        .n_tokens = reply->n_tokens,
        .cached_tokens = reply->cached_tokens,
        .finish = reply->finish,
    };
    memcpy(whole.tokens, reply->tokens, (size_t)reply->n_tokens * sizeof *whole.tokens);
    memcpy(whole.logprobs, reply->logprobs, (size_t)reply->n_tokens * sizeof *whole.logprobs);
    memcpy(whole.text, reply->text, reply->text_bytes);
    return whole;
}

answer collect(tk_job *job)
{
    answer streamed = {0};
    tk_job_event event;
    do {
        tk_job_wait(job, 60000, &event);
        assert_int_not_equal(event.kind, TK_JOB_TIMEOUT);
        if (event.kind == TK_JOB_ERROR) fail_msg("%s", event.message);
        memcpy(streamed.text + streamed.text_bytes, event.text, event.text_bytes);
        streamed.text_bytes += event.text_bytes;
        if (event.kind != TK_JOB_TOKEN) continue;
        streamed.tokens[streamed.n_tokens] = event.chosen.token;
        streamed.logprobs[streamed.n_tokens++] = event.chosen.logprob;
    } while (event.kind != TK_JOB_END);

    const answer whole = answer_of(event.reply);
    assert_same_bits(&streamed, &whole);
    assert_int_equal(event.cached_tokens, whole.cached_tokens);
    tk_job_release(job);
    return whole;
}

answer ask(const served *server, const int32_t *prompt, int n_prompt, int n_tokens)
{
    const tk_tokens tokens = {.ids = (int32_t *)prompt, .count = (size_t)n_prompt};
    const tk_job_request request = request_for(&tokens, n_tokens);
    return collect(submit(server, &request));
}

answer answer_alone(const loaded_model *model, const int32_t *prompt, int n_prompt, int n_tokens)
{
    tk_error err;
    tk_tokenizer *tokenizer;
    tk_sequence *sequence;
    tk_generation *generation;
    const tk_tokens tokens = {.ids = (int32_t *)prompt, .count = (size_t)n_prompt};
    const tk_job_request request = request_for(&tokens, n_tokens);
    assert_ok(tk_tokenizer_create(model->model_file, &tokenizer, &err));
    assert_ok(tk_sequence_create(model->engine, &sequence, &err));
    assert_ok(
        tk_generation_create(model->engine, tokenizer, sequence, &tokens, &request.generation, &generation, &err));
    float *logits = calloc((size_t)tk_engine_model(model->engine)->n_vocab, sizeof *logits);
    while (tk_generation_reply(generation)->finish == TK_FINISH_NONE) {
        const tk_input input = tk_generation_input(generation);
        assert_ok(
            tk_engine_forward(model->engine, &(tk_pass){.inputs = &input, .n_inputs = 1, .logits = logits}, &err));
        assert_ok(tk_generation_accept(generation, logits, &err));
    }
    free(logits);
    const answer whole = answer_of(tk_generation_reply(generation));
    tk_generation_destroy(generation);
    tk_sequence_destroy(sequence);
    tk_tokenizer_destroy(tokenizer);
    return whole;
}

void assert_same_bits(const answer *found, const answer *wanted)
{
    assert_int_equal(found->n_tokens, wanted->n_tokens);
    assert_memory_equal(found->tokens, wanted->tokens, (size_t)wanted->n_tokens * sizeof *wanted->tokens);
    assert_memory_equal(found->logprobs, wanted->logprobs, (size_t)wanted->n_tokens * sizeof *wanted->logprobs);
    assert_int_equal(found->text_bytes, wanted->text_bytes);
    assert_memory_equal(found->text, wanted->text, wanted->text_bytes);
}

static tk_status wait_at_brake(void *context, int32_t token, tk_error *unused)
{
    (void)token, (void)unused;
    brake *held = context;
    sem_post(&held->reached);
    sem_wait(&held->go);
    return TK_OK;
}

void hold(brake *held, const served *server, int n_tokens)
{
    sem_init(&held->reached, 0, 0);
    sem_init(&held->go, 0, 0);
    const tk_tokens text = {.ids = (int32_t[]){270}, .count = 1};
    tk_job_request request = request_for(&text, n_tokens);
    request.steering = (tk_steering){.chosen = wait_at_brake, .context = held};
    held->n_left = n_tokens;
    held->job = submit(server, &request);
    sem_wait(&held->reached);
}

void run_passes(brake *held, int count)
{
    for (int i = 0; i < count; i++, held->n_left--) {
        sem_post(&held->go);
        sem_wait(&held->reached);
    }
}

void let_go(brake *held)
{
    run_passes(held, held->n_left - 1);
    sem_post(&held->go);
    collect(held->job);
}
