/* The engine's limits, each at its value and just past it. */
#include "support/test.h"

#include <stdlib.h>

#include <jansson.h>

#include "engine/internal.h"
#include "runtime/device_list.h"
#include "support/served.h"

#define LLAMA FIXTURE("models/llama.gguf")

static tk_error err;

static void run_tokens(tk_engine_options options)
{
    loaded_model model = load_model(LLAMA, options);
    free(all_logits(model.engine, (int32_t[]){1, 2, 3}, 3));
    unload_model(&model);
}

static void threads_context_and_micro_batch(void **state)
{
    (void)state;
    assert_ok(tk_engine_check_options(&(tk_engine_options){.threads = 256}, &err));
    assert_fails(tk_engine_check_options(&(tk_engine_options){.threads = 257}, &err), TK_INVALID, "1 to 256");

    /* Pages take memory only once they are used. */
    tk_engine_options options = {.threads = 1, .context = 1 << 24, .memory_bytes = 8192 * TK_MIB};
    run_tokens(options);
    options.context++;
    assert_fails(tk_engine_check_options(&options, &err), TK_INVALID, "1 to 16777216");

    int size = 8192;
    options = (tk_engine_options){.threads = 1, .micro_batches = &size, .n_micro_batches = 1};
    run_tokens(options);
    size++;
    assert_fails(tk_engine_check_options(&options, &err), TK_INVALID, "1 to 8192");
}

static void devices_and_their_cores(void **state)
{
    (void)state;
    tk_device_list list;
    assert_ok(tk_device_list_parse("cpu:0,cpu:1-1023,gpu,npu", &list, &err));
    assert_int_equal(list.devices[1].last_core, 1023);
    assert_fails(tk_device_list_parse("cpu:0,cpu:1,cpu:2,gpu,npu", &list, &err), TK_INVALID, "at most 4");
    assert_fails(tk_device_list_parse("cpu:1-1024", &list, &err), TK_INVALID, "cpu:0-3");
}

static void streams_and_the_queue(void **state)
{
    (void)state;
    tk_scheduler_options options = {.max_streams = 256, .max_queued = 10000, .disk.off = true};
    served server = serve(load_model(LLAMA, (tk_engine_options){.threads = 1}), options);
    const tk_job_request request = request_for(&(tk_tokens){.ids = (int32_t[]){1}, .count = 1}, 2);
    tk_job *jobs[256];
    brake held;
    hold(&held, &server, 2);
    for (size_t i = 0; i < TK_COUNT(jobs); i++) jobs[i] = submit(&server, &request);
    run_passes(&held, 1);
    const tk_scheduler_metrics metrics = tk_scheduler_measure(server.scheduler);
    assert_true(metrics.running == 256 && metrics.queued == 1);
    let_go(&held);
    const answer first = collect(jobs[0]);
    for (size_t i = 1; i < TK_COUNT(jobs); i++) {
        const answer other = collect(jobs[i]);
        assert_same_bits(&other, &first);
    }

    tk_scheduler *refused;
    options.max_queued++;
    assert_fails(tk_scheduler_create(server.model.engine, NULL, &options, &refused, &err), TK_INVALID, "1 to 10000");
    options.max_streams++;
    assert_fails(tk_scheduler_create(server.model.engine, NULL, &options, &refused, &err), TK_INVALID, "1 to 256");
    stop_serving(&server);
}

static void a_trace_keeps_a_million_tasks(void **state)
{
    (void)state;
    tk_task task = {.state = TK_TASK_FINISHED};
    static const tk_costs costs;
    static tk_graph graph = {.costs = &costs, .n_tasks = 1};
    graph.tasks = &task;
    tk_trace trace = {0};
    for (int i = 0; i < 1000001; i++) tk_trace_add(&trace, &graph, 0);
    assert_true(trace.n_events == 1000000 && trace.n_dropped == 1);
    tk_trace_free(&trace);
}

static tk_stored read_back(const tk_planner *planner, const tk_tuned *tuned)
{
    const char *path = scratch_path("plan.json");
    tk_tuned found = {0};
    assert_ok(tk_tuned_write(path, 1, tuned, &err));
    const tk_stored result = tk_tuned_read(path, 1, planner, &found, &err);
    tk_plan_free(&found.plan);
    return result;
}

static void a_stored_plan(void **state)
{
    (void)state;
    loaded_model model = load_model(LLAMA, (tk_engine_options){.simulate = "rk3588"});
    tk_planner planner = model.engine->placer.planner;
    const int n_ops = planner.costs.model->n_ops;
    tk_tuned tuned = {.plan = {.n_micro_batches = 64, .in_flight = 8, .n_ops = n_ops}};
    tk_plan *plan = &tuned.plan;
    assert_ok(tk_plan_reserve(plan, &err));
    for (int i = 0; i < 64; i++) plan->sizes[i] = 16;
    for (int i = 0; i < 64 * n_ops; i++) plan->placements[i] = (tk_placement){.shares = {1}, .bubble_us = 1e6F};
    assert_int_equal(read_back(&planner, &tuned), TK_STORED_OK);

    json_t *document = json_load_file(scratch_path("plan.json"), 0, NULL);
    json_t *batches = json_object_get(document, "micro_batches");
    assert_true(!json_array_append(batches, json_array_get(batches, 0)) &&
                !json_dump_file(document, scratch_path("longer.json"), 0));
    json_decref(document);
    assert_int_equal(tk_tuned_read(scratch_path("longer.json"), 1, &planner, &(tk_tuned){0}, &err), TK_STORED_DAMAGED);
    plan->in_flight++;
    assert_int_equal(read_back(&planner, &tuned), TK_STORED_DAMAGED);
    plan->in_flight--;
    plan->placements[0].bubble_us++;
    assert_int_equal(read_back(&planner, &tuned), TK_STORED_DAMAGED);
    plan->placements[0].bubble_us--;

    /* As when the CPU has given up a matrix that the GPU reads from the NPU. */
    uint8_t *declined = calloc((size_t)n_ops, 1);
    declined[n_ops - 1] = 1;
    planner.costs.declined = declined;
    assert_int_equal(read_back(&planner, &tuned), TK_STORED_OTHER_FINGERPRINT);
    assert_non_null(strstr(err.message, "as the model is loaded now"));
    free(declined);
    tk_plan_free(plan);
    unload_model(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        capped_test(threads_context_and_micro_batch),
        capped_test(devices_and_their_cores),
        capped_test(streams_and_the_queue),
        capped_test(a_trace_keeps_a_million_tasks),
        capped_test(a_stored_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
