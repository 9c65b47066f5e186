/* The router on a virtual clock, against made-up back ends whose true times and caches the tests know. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/random.h"
#include "base/util.h"
#include "service/backend/upstream/wire.h"
#include "service/route/calibration/provenance.h"
#include "service/route/router.h"
#include "support/test.h"

enum { A, B, BOTH = 3, MAX_PROMPT = 40000, CONVERSATIONS = 8 };

/* A decodes faster and B prefills faster: without a cache they cross at about p = 6 g. */
static const tk_curve curves[] = {{{0, 25, 0, 0, 0, 60, 0}}, {{0, 10, 0, 0, 0, 150, 0}}};

typedef struct {
    tk_backend_specs specs;
    tk_rules rules;
    tk_router *router;
    double slowness[2];
    int64_t now_ns;
    int32_t prompts[CONVERSATIONS][MAX_PROMPT];
    tk_random random;
} rig;

static rig world;

static void new_conversation(int index)
{
    for (int i = 0; i < MAX_PROMPT; i++) world.prompts[index][i] = tk_random_int(&world.random, 0, 50000);
}

/* `a` and `b` are the back ends' settings. Nothing is ever sent to their address. */
static void start(const char *a, const char *b, tk_route_objective objective, bool calibrated)
{
    tk_error err;
    tk_router_destroy(world.router);
    memset(&world, 0, sizeof world);
    world.slowness[A] = world.slowness[B] = 1;
    world.rules = (tk_rules){.backends = {{"a", "b"}, 2}, .with_curve = BOTH, .curves = {curves[A], curves[B]}};
    for (int i = 0; i < 2; i++) {
        char text[128];
        snprintf(text, sizeof text, "%c=http://localhost%s", "ab"[i], i ? b : a);
        assert_ok(tk_backend_specs_add_upstream(&world.specs, text, &err));
    }
    for (int i = 0; i < CONVERSATIONS; i++) new_conversation(i);
    const tk_router_options options = {&world.specs, calibrated ? &world.rules : NULL, .objective = objective};
    assert_ok(tk_router_create(&options, &world.router, &err));
}

static tk_query query(int conversation, int prompt, int output, tk_backend_set allowed)
{
    const tk_route_prompt ids = {world.prompts[conversation], (size_t)prompt * sizeof(int32_t), .n_tokens = prompt};
    return (tk_query){ids, output, .exact_output = true, .allowed = allowed};
}

static tk_query uncached(int prompt, int output, tk_backend_set allowed)
{
    tk_query q = query(0, prompt, output, allowed);
    q.no_cache = true;
    return q;
}

static void assign(tk_query q, tk_ticket *ticket)
{
    assert_true(tk_router_assign(world.router, &q, world.now_ns, ticket));
}

static void complete(tk_ticket *ticket, int cached, int output)
{
    const tk_latency time =
        tk_curve_predict(&curves[ticket->backend], (tk_shape){ticket->expected.prompt, output, cached});
    const double ns_per_ms = 1e6 * world.slowness[ticket->backend];
    tk_router_saw_output(world.router, ticket, world.now_ns + (int64_t)(time.first_token_ms * ns_per_ms));
    world.now_ns += (int64_t)(time.total_ms * ns_per_ms);
    const tk_report report = {.cached_tokens = cached, .output_tokens = output};
    tk_router_finish(world.router, ticket, TK_SERVED, &report, world.now_ns);
}

/* The back end really reuses `cached` tokens. */
static tk_ticket serve(tk_query q, int cached)
{
    tk_ticket ticket;
    assign(q, &ticket);
    complete(&ticket, cached, q.max_output);
    return ticket;
}

static int choice(tk_query q)
{
    tk_ticket ticket;
    assign(q, &ticket);
    tk_router_finish(world.router, &ticket, TK_ABANDONED, NULL, world.now_ns);
    return ticket.backend;
}

static double typical_ratio(int backend)
{
    return tk_router_describe(world.router, backend).typical.total_ms /
           tk_curve_predict(&curves[backend], TK_TYPICAL_SHAPE).total_ms;
}

static void each_objective_has_its_own_best(void **state)
{
    (void)state;
    start("", "", TK_LEAST_LATENCY, true);
    assert_int_equal(choice(uncached(590, 101, BOTH)), A);
    assert_int_equal(choice(uncached(610, 101, BOTH)), B);
    start("", "", TK_LEAST_FIRST_TOKEN, true);
    assert_int_equal(choice(uncached(10, 1000, BOTH)), B);
    start(",watts=6", ",watts=3", TK_LEAST_ENERGY, true); /* they cross at p = 0.75 g */
    assert_int_equal(choice(uncached(70, 101, BOTH)), A);
    assert_int_equal(choice(uncached(80, 101, BOTH)), B);
}

static void the_output_length_comes_from_recent_replies(void **state)
{
    (void)state;
    start("", "", TK_LEAST_LATENCY, true);
    tk_query q = uncached(1200, 4096, BOTH);
    q.exact_output = false;
    tk_ticket ticket;
    for (int length = 20; length <= 400; length += 380) {
        for (int i = 0; i <= 64; i++) assign(q, &ticket), complete(&ticket, 0, length);
        assert_int_equal(ticket.expected.output, length);
        assert_int_equal(ticket.backend, length == 20 ? B : A);
    }
    q.max_output = 30;
    assert_int_equal(serve(q, 0).expected.output, 30);
}

static void a_conversation_stays_with_the_cache_that_has_it(void **state)
{
    (void)state;
    start("", "", TK_LEAST_LATENCY, true);
    assert_int_equal(serve(query(0, 2000, 50, BOTH), 0).backend, B);
    /* With the prefix, A would be faster; it has none. */
    const tk_ticket next = serve(query(0, 2080, 50, BOTH), 2050);
    assert_int_equal(next.backend, B);
    assert_int_equal(next.expected.cached, 2050);

    start(",cache=one", ",cache=one", TK_LEAST_LATENCY, true);
    assert_int_equal(serve(query(0, 2000, 50, BOTH), 0).backend, B);
    assert_int_equal(serve(query(0, 2080, 50, BOTH), 2050).backend, A);
}

static void only_cpu_expects_only_its_own_part_of_the_local_cache(void **state)
{
    (void)state;
    tk_error err;
    start("", "", TK_LEAST_LATENCY, false);
    tk_router_destroy(world.router);
    world.specs.count = 0;
    assert_ok(tk_backend_specs_add_local(&world.specs, "only:cpu", &err));
    assert_ok(tk_backend_specs_add_local(&world.specs, "only:npu", &err));
    assert_ok(tk_router_create(&(tk_router_options){.backends = &world.specs}, &world.router, &err));
    serve(query(0, 500, 10, 1U << A), 0);
    assert_int_equal(serve(query(0, 1000, 10, 1U << B), 510).expected.cached, 510);
    assert_int_equal(serve(query(0, 1500, 10, 1U << A), 510).expected.cached, 510);
    assert_int_equal(serve(query(0, 2000, 10, 1U << A), 1510).expected.cached, 1510);
    serve(query(1, 500, 10, 1U << B), 0);
    assert_int_equal(serve(query(1, 600, 10, 1U << A), 0).expected.cached, 0);
}

static void a_shared_start_is_found_to_within_its_spacing(void **state)
{
    (void)state;
    start("", "", TK_LEAST_LATENCY, true);
    for (int trial = 0; trial < 100; trial++) {
        new_conversation(0);
        const int shared = tk_random_int(&world.random, 0, trial % 2 ? 1500 : MAX_PROMPT - 20);
        serve(query(0, MAX_PROMPT - 10, 1, 1U << A), 0);
        world.prompts[0][shared]++;
        const int found = serve(query(0, MAX_PROMPT, 1, 1U << A), shared).expected.cached;
        assert_in_range(shared - found, 0, fmax(15, shared / 32.0));
    }
}

static void one_owners_prompt_does_not_steer_anothers(void **state)
{
    (void)state;
    start("", "", TK_LEAST_LATENCY, true);
    for (int size = 20; size <= 2000; size *= 10) {
        new_conversation(0);
        tk_query q = query(0, size, 1, 1U << A);
        serve(q, 0);
        q.prompt.owner = 7;
        assert_int_equal(serve(q, 0).expected.cached, 0);
        assert_int_equal(serve(q, size - 1).expected.cached, size - 1);
    }
}

static void one_conversation_is_lost_to_the_next(void **state)
{
    (void)state;
    start(",kind=fastflowlm,model=m", "", TK_LEAST_LATENCY, true);
    serve(query(0, 500, 10, 1U << A), 0);
    assert_int_equal(serve(query(0, 600, 10, 1U << A), 510).expected.cached, 510);
    memcpy(world.prompts[1], world.prompts[0], 400 * sizeof(int32_t));
    assert_int_equal(serve(query(1, 700, 10, 1U << A), 0).expected.cached, 0);
    assert_int_equal(serve(query(0, 700, 10, 1U << A), 0).expected.cached, 0);
}

/* Conversations take turns on a back end that really keeps the last `capacity`. Returns the wrong predictions. */
static int take_turns(int count, int capacity, int first_turn, int last_turn)
{
    int wrong = 0;
    for (int turn = first_turn; turn <= last_turn; turn++)
        for (int c = 0; c < count; c++) {
            const int cached = turn > 1 && count <= capacity ? 300 * (turn - 1) + 1 : 0;
            wrong += serve(query(c, 300 * turn, 1, 1U << A), cached).expected.cached != cached;
        }
    return wrong;
}

static void replies_correct_how_much_a_cache_holds(void **state)
{
    (void)state;
    start("", "", TK_LEAST_LATENCY, true);
    assert_int_equal(take_turns(4, 3, 1, 5), 1);
    assert_int_equal(tk_router_describe(world.router, A).conversations_held, 3);
    start(",conversations=1", "", TK_LEAST_LATENCY, true);
    assert_int_equal(take_turns(4, 8, 1, 5), 1);
    assert_int_equal(tk_router_describe(world.router, A).conversations_held, 4);
}

static void the_wait_counts_and_is_not_mistaken_for_work(void **state)
{
    (void)state;
    const tk_query q = uncached(100, 101, BOTH); /* 8.5 s on A and 16 s on B */
    tk_ticket tickets[3];
    start("", "", TK_LEAST_LATENCY, true);
    for (int i = 0; i < 3; i++) assign(q, &tickets[i]);
    assert_true(tickets[0].backend == A && tickets[1].backend == B && tickets[2].backend == A);
    complete(&tickets[0], 0, 101);
    complete(&tickets[2], 0, 101);
    assert_true(fabs(typical_ratio(A) - 1) < 1e-6);

    start(",queue=one", ",queue=one", TK_LEAST_LATENCY, true);
    for (int i = 0; i < 3; i++) assign(q, &tickets[i]), assert_int_equal(tickets[i].backend, A);
    complete(&tickets[2], 0, 101); /* out of turn, so its time teaches nothing */
    assert_true(typical_ratio(A) == 1);
}

static void it_follows_a_slowdown_and_a_recovery(void **state)
{
    (void)state;
    start("", "", TK_LEAST_LATENCY, true);
    const tk_query q = uncached(100, 101, BOTH);
    world.slowness[A] = 4;
    int on_a = 0;
    for (int i = 0; i < 200; i++) on_a += serve(q, 0).backend == A;
    assert_in_range(on_a, 2, 10);
    world.slowness[A] = 1;
    for (int i = 0; i < 100; i++) serve(q, 0);
    for (int i = 0; i < 20; i++) assert_int_equal(serve(q, 0).backend, A);

    start("", "", TK_LEAST_LATENCY, true);
    world.slowness[A] = 2;
    for (int i = 0; i < 7; i++) serve(uncached(512, 128, 1U << A), 0);
    assert_in_range(100 * typical_ratio(A), 190, 210);
}

static void without_a_calibration_it_learns_where_the_curves_cross(void **state)
{
    (void)state;
    start("", "", TK_LEAST_LATENCY, false);
    double spent_ms = 0, least_ms = 0;
    for (int i = 0; i < 300; i++) {
        const tk_shape shape = {tk_random_int(&world.random, 10, 3000), tk_random_int(&world.random, 2, 400), 0};
        world.slowness[A] = i == 0 ? 50 : 1; /* it loads its model */
        const int chosen = serve(uncached(shape.prompt, shape.output, BOTH), 0).backend;
        if (i < 20) continue;
        spent_ms += tk_curve_predict(&curves[chosen], shape).total_ms;
        least_ms += fmin(tk_curve_predict(&curves[A], shape).total_ms, tk_curve_predict(&curves[B], shape).total_ms);
    }
    assert_true(spent_ms < 1.01 * least_ms);
}

static void noise_is_averaged_and_not_followed(void **state)
{
    (void)state;
    tk_random random = {1};
    tk_learner learner;
    tk_learner_init(&learner, &curves[A]);
    double squares = 0;
    for (int i = 0; i < 1000; i++) {
        const double true_ms = tk_curve_predict(&curves[A], TK_TYPICAL_SHAPE).total_ms;
        squares += pow(tk_learner_predict(&learner, TK_TYPICAL_SHAPE).total_ms / true_ms - 1, 2);
        const double noise = 0.07 * (tk_random_unit(&random) - 0.5); /* a standard deviation of 2% */
        tk_learner_learn(&learner, TK_TYPICAL_SHAPE, (tk_latency){.total_ms = true_ms * (1 + noise)});
    }
    assert_true(sqrt(squares / 1000) < 0.004); /* the pace alone would be off by 0.0085 */
}

static void no_history_makes_a_prediction_negative(void **state)
{
    (void)state;
    tk_random random = {1};
    tk_learner learner;
    tk_learner_init(&learner, &(tk_curve){0});
    for (int i = 0; i < 5000; i++) {
        const int prompt = tk_random_int(&random, 1, 1 << tk_random_int(&random, 0, 17));
        const tk_shape shape = {prompt, tk_random_int(&random, 0, 500), i % 2 * tk_random_int(&random, 0, prompt)};
        const tk_latency guess = tk_learner_predict(&learner, shape);
        assert_true(guess.first_token_ms >= 0 && guess.total_ms >= guess.first_token_ms && isfinite(guess.total_ms));
        const double total_ms = i % 7 ? exp(12 * tk_random_unit(&random)) : 0;
        tk_learner_learn(&learner, shape, (tk_latency){i % 3 * total_ms * tk_random_unit(&random), total_ms});
    }
}

static void a_back_end_that_keeps_failing_rests_longer(void **state)
{
    (void)state;
    start("", "", TK_LEAST_LATENCY, true);
    const tk_query q = uncached(10, 100, BOTH);
    for (int failure = 0; failure < 9; failure++) {
        tk_ticket ticket;
        assign(q, &ticket);
        assert_int_equal(ticket.backend, A);
        tk_router_finish(world.router, &ticket, TK_FAILED, NULL, world.now_ns);
        world.now_ns += (int64_t)1000000000 << (failure < 6 ? failure : 6);
        assert_int_equal(tk_router_set_health(world.router, A, TK_HEALTH_UP, world.now_ns - 1), TK_HEALTH_DOWN);
        assert_int_equal(choice(q), B);
        assert_int_equal(choice(uncached(10, 100, 1U << A)), A);
        assert_int_equal(tk_router_set_health(world.router, A, TK_HEALTH_UP, world.now_ns), TK_HEALTH_UP);
    }
}

/* Its client gives up after `wait_ms`. Returns the back end that had it. */
static int lose(tk_query q, int wait_ms, int n_outputs)
{
    tk_ticket ticket;
    assign(q, &ticket);
    world.now_ns += (int64_t)wait_ms * 1000000;
    for (int i = 0; i < n_outputs; i++) tk_router_saw_output(world.router, &ticket, world.now_ns);
    tk_router_finish(world.router, &ticket, TK_ABANDONED, NULL, world.now_ns);
    tk_router_set_health(world.router, ticket.backend, TK_HEALTH_UP, world.now_ns);
    return ticket.backend;
}

static void a_back_end_that_never_answers_is_left_until_it_does(void **state)
{
    (void)state;
    const tk_query quick = uncached(1, 2, BOTH), slow = uncached(10, 200, BOTH); /* 85 ms and 12 s on A */
    for (int calibrated = 0; calibrated < 2; calibrated++) {
        start("", "", TK_LEAST_LATENCY, calibrated);
        for (int i = 0; i < 2; i++) assert_int_equal(lose(quick, 5000, 0), A);
        world.now_ns += (int64_t)3600 * 1000000000;
        assert_int_equal(tk_router_set_health(world.router, A, TK_HEALTH_UP, world.now_ns), TK_HEALTH_DOWN);
        assert_int_equal(choice(quick), B);
        tk_router_saw_answer(world.router, A);
        assert_int_equal(tk_router_set_health(world.router, A, TK_HEALTH_UP, world.now_ns), TK_HEALTH_UP);
        assert_int_equal(choice(quick), A);
    }
    /* Clients that give up before the reply is due take longer to show it. */
    for (int i = 0; i < 5; i++) assert_int_equal(lose(slow, 5000, 0), i < 4 ? A : B);
}

static void clients_that_leave_for_their_own_reasons_cost_a_back_end_nothing(void **state)
{
    (void)state;
    start("", "", TK_LEAST_LATENCY, true);
    const tk_query quick = uncached(1, 2, BOTH);
    for (int i = 0; i < 20; i++) assert_int_equal(lose(quick, 100, 0), A);
    for (int i = 0; i < 20; i++) assert_int_equal(lose(quick, 5000, 3), A);
    for (int i = 0; i < 20; i++) assert_true(lose(quick, 5000, 0) == A && serve(quick, 0).backend == A);
}

static tk_report read_report(const char *settings, const char *text)
{
    start(settings, "", TK_LEAST_LATENCY, false);
    json_t *reply = json_loads(text, 0, NULL);
    assert_non_null(reply);
    tk_report report = TK_NO_REPORT;
    world.specs.items[A].kind->wire->read(reply, 100, &report);
    json_decref(reply);
    return report;
}

static void each_kind_reports_its_cache_in_its_own_way(void **state)
{
    (void)state;
    assert_int_equal(read_report("", "{\"timings\": {\"cache_n\": 64, \"prompt_n\": 30}}").cached_tokens, 64);
    assert_int_equal(read_report("", "{\"timings\": {\"prompt_n\": 30}}").cached_tokens, 70);
    assert_int_equal(read_report("", "{\"timings\": {\"cache_n\": -1e99}, \"usage\": []}").cached_tokens, -1);
    const char *usage = "{\"usage\": {\"prompt_tokens\": 20, \"completion_tokens\": 7, \"decoding_duration\": 0.5},"
                        " \"choices\": [{\"finish_reason\": \"length\"}]}";
    const tk_report fast = read_report(",kind=fastflowlm,model=m", usage);
    assert_true(fast.cached_tokens == 80 && fast.output_tokens == 7 && fast.decode_ms == 500 && fast.cut);
    const tk_report recent =
        read_report(",kind=fastflowlm,model=m",
                    "{\"usage\": {\"prompt_tokens\": 98, \"prompt_tokens_details\": {\"cached_tokens\": 60}}}");
    assert_true(recent.cached_tokens == 60 && recent.prompt_tokens == 98);
    assert_int_equal(read_report(",kind=ollama,model=m", usage).cached_tokens, -1);
    const tk_report rk = read_report(",kind=rkllama,model=m", usage);
    assert_true(rk.cached_tokens == -1 && rk.decode_ms == 0 && rk.output_tokens == 7);
}

static void the_published_rules_give_the_published_choices(void **state)
{
    (void)state;
    const char *path = SHARED("data/papers/routing-heldout-derived.csv");
    skip_without(path);
    static const char text[] =
        "{\"format\": \"troika-router\", \"version\": 1, \"pcar\": {"
        "\"cpu\": [-5041.47, 24.71, 58.56, 0.014, 1.15, 2846.87],"
        "\"npu\": [-5413.74, 11.27, 148.53, 0.033, 1.54, 2324.03]}, \"psr\": {\"32\": 256,"
        "\"64\": 512, \"128\": 1536, \"192\": 2048, \"256\": null, \"384\": null, \"512\": null}}";
    tk_error err;
    tk_rules rules;
    assert_ok(tk_rules_read(scratch_write("router.json", text, sizeof text - 1), &rules, &err));
    FILE *file = fopen(path, "r");
    char line[256];
    int rows = 0;
    assert_non_null(fgets(line, sizeof line, file));
    for (; fgets(line, sizeof line, file); rows++) {
        char *cells[9], *rest = line;
        for (int i = 0; i < 9; i++) cells[i] = strsep(&rest, ",");
        const tk_shape s = {strtol(cells[0], NULL, 10), strtol(cells[1], NULL, 10), strtol(cells[3], NULL, 10)};
        for (int b = 0; b < 2; b++)
            assert_true(fabs(tk_pcar_predict_ms(&rules.pcar[b], s) - strtod(cells[4 + b], NULL)) < 0.051);
        assert_string_equal(rules.backends.names[tk_psr_choose(&rules.psr, s.prompt, s.output)], cells[6]);
        assert_string_equal(rules.backends.names[tk_psr_choose(&rules.psr, s.prompt - s.cached, s.output)], cells[7]);
        assert_string_equal(rules.backends.names[tk_pcar_choose(rules.pcar, BOTH, s)], cells[8]);
    }
    assert_int_equal(rows, 45);
    fclose(file);
    tk_rules_free(&rules);
}

static void psr_takes_the_nearest_rule_in_whatever_order_a_file_has_them(void **state)
{
    (void)state;
    static const char text[] = "{\"format\": \"troika-router\", \"version\": 1,"
                               " \"psr\": {\"30\": 3, \"10\": 1, \"41\": 4, \"20\": 2, \"90\": 5}}";
    static const int last_outputs[] = {15, 25, 35, 65, 200};
    tk_error err;
    tk_rules rules;
    assert_ok(tk_rules_read(scratch_write("router.json", text, sizeof text - 1), &rules, &err));
    for (int output = 0, threshold = 1; output <= 200; threshold += output++ == last_outputs[threshold - 1]) {
        assert_int_equal(tk_psr_choose(&rules.psr, threshold - 1, output), rules.psr.below);
        assert_int_equal(tk_psr_choose(&rules.psr, threshold, output), rules.psr.above);
    }
    tk_rules_free(&rules);
}

static tk_status read_router(const char *content, tk_error *err)
{
    char text[2048];
    const int size = snprintf(text, sizeof text, "{\"format\": \"troika-router\", \"version\": 1, %s}", content);
    tk_rules rules;
    const tk_status status = tk_rules_read(scratch_write("router.json", text, (size_t)size), &rules, err);
    tk_rules_free(&rules);
    return status;
}

static void a_router_file_has_limits(void **state)
{
    (void)state;
    tk_error err;
    assert_ok(read_router("\"pcar\": {\"a\": [-1e30, 1e30, 0, 0, 0, 0]}, \"psr\": {\"16777216\": 16777216}", &err));
    assert_fails(read_router("\"pcar\": {\"a\": [-1.01e30, 0, 0, 0, 0, 0]}", &err), TK_INVALID, "within 1e+30");
    assert_fails(read_router("\"psr\": {\"16777217\": 1}", &err), TK_INVALID, "psr.16777217");
    assert_fails(read_router("\"psr\": {\"1\": 16777217}", &err), TK_INVALID, "up to 16777216");

    tk_buffer many = {0};
    for (int b = 0; b <= TK_MAX_BACKENDS; b++) {
        tk_buffer_printf(&many, "%s\"%063d\": [0, 0, 0, 0, 0, 0]}", b ? ", " : "\"pcar\": {", b);
        assert_int_equal(read_router(many.data, &err), b < TK_MAX_BACKENDS ? TK_OK : TK_LIMIT);
        tk_buffer_truncate(&many, many.size - 1);
    }
    tk_buffer_free(&many);
}

/* Written by release 0.1.0, as is the router below. */
static void stored_observations_still_open(void **state)
{
    (void)state;
    const char *path = FIXTURE("stored/observations-1.csv");
    tk_error err;
    tk_buffer text = {0};
    tk_observations found = {0};
    assert_ok(tk_file_read(path, TK_MIB, &text, &err));
    assert_ok(tk_observations_parse(text.data, text.size, &found, &err));
    assert_true(found.n_rows == 22 && found.n_workloads == 11 && found.backends.count == 2);
    assert_string_equal(found.backends.names[1], "npu");
    const tk_workload *last = &found.workloads[10];
    assert_true(last->shape.prompt == 3072 && last->shape.output == 256 && last->shape.cached == 3072);
    assert_true(last->on[A].mean_ms == 12.1855 && last->on[B].mean_ms == 391.1085);
    const tk_provenance provenance = tk_provenance_read(path);
    assert_string_equal(provenance.evidence, "simulated");
    assert_int_equal(provenance.fingerprint, 0x814f07c94efb347dU);
    tk_observations_free(&found);
    tk_buffer_free(&text);
}

static void a_stored_router_still_opens(void **state)
{
    (void)state;
    tk_error err;
    tk_rules rules;
    assert_ok(tk_rules_read(FIXTURE("stored/router-1.json"), &rules, &err));
    assert_true(rules.with_pcar == BOTH && rules.with_curve == BOTH);
    const tk_shape shape = {1000, 101, 200};
    assert_float_equal(tk_pcar_predict_ms(&rules.pcar[B], shape), 100.5 + 11 * 800 + 148 * 101 + 3030 + 2 * 200, 0.5);
    assert_float_equal(tk_curve_predict(&rules.curves[A], shape).first_token_ms, 273 + 25.014 * 800 + 1.014 * 200, 1);
    assert_string_equal(rules.backends.names[tk_psr_choose(&rules.psr, 512, 64)], "npu");
    assert_string_equal(rules.backends.names[tk_psr_choose(&rules.psr, 3071, 256)], "cpu");
    tk_rules_free(&rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_objective_has_its_own_best),
        cmocka_unit_test(the_output_length_comes_from_recent_replies),
        cmocka_unit_test(a_conversation_stays_with_the_cache_that_has_it),
        cmocka_unit_test(only_cpu_expects_only_its_own_part_of_the_local_cache),
        cmocka_unit_test(a_shared_start_is_found_to_within_its_spacing),
        cmocka_unit_test(one_owners_prompt_does_not_steer_anothers),
        cmocka_unit_test(one_conversation_is_lost_to_the_next),
        cmocka_unit_test(replies_correct_how_much_a_cache_holds),
        cmocka_unit_test(the_wait_counts_and_is_not_mistaken_for_work),
        cmocka_unit_test(it_follows_a_slowdown_and_a_recovery),
        cmocka_unit_test(without_a_calibration_it_learns_where_the_curves_cross),
        cmocka_unit_test(noise_is_averaged_and_not_followed),
        cmocka_unit_test(no_history_makes_a_prediction_negative),
        cmocka_unit_test(a_back_end_that_keeps_failing_rests_longer),
        cmocka_unit_test(a_back_end_that_never_answers_is_left_until_it_does),
        cmocka_unit_test(clients_that_leave_for_their_own_reasons_cost_a_back_end_nothing),
        cmocka_unit_test(each_kind_reports_its_cache_in_its_own_way),
        cmocka_unit_test(the_published_rules_give_the_published_choices),
        cmocka_unit_test(psr_takes_the_nearest_rule_in_whatever_order_a_file_has_them),
        capped_test(a_router_file_has_limits),
        cmocka_unit_test(stored_observations_still_open),
        cmocka_unit_test(a_stored_router_still_opens),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tk_router_destroy(world.router);
    return failed;
}
