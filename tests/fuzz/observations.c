/* An observation file, which is fitted, scored and saved as a router; or a router file. Either then routes requests. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/terminal/input.h"
#include "service/route/calibration/evaluate.h"
#include "service/route/router.h"
#include "support/fuzz.h"

static const tk_shape shapes[] = {{1, 0, 0}, {700, 64, 0}, {900, INT_MAX, 700}, {TK_MAX_SHAPE_TOKENS, 300, 900}};

static void route_requests(const tk_router_options *options)
{
    static const char prompt[2048];
    tk_error err;
    tk_router *router;
    if (!fuzz_accepted(tk_router_create(options, &router, &err), &err)) return;
    for (size_t i = 0; i < TK_COUNT(shapes); i++) {
        const tk_query query = {{prompt, 512 * (i + 1), shapes[i].prompt},
                                shapes[i].output,
                                .exact_output = true,
                                .allowed = (1U << options->backends->count) - 1};
        const int64_t now_ns = (int64_t)i * 1000000000;
        tk_ticket ticket;
        FUZZ_REQUIRE(tk_router_assign(router, &query, now_ns, &ticket) && query.allowed >> ticket.backend & 1);
        tk_router_finish(router, &ticket, TK_SERVED, &TK_NO_REPORT, now_ns + 1000000);
        const double typical_ms = tk_router_describe(router, ticket.backend).typical.total_ms;
        FUZZ_REQUIRE(isfinite(typical_ms) && typical_ms >= 0);
    }
    tk_router_destroy(router);
}

static void route_by_each_strategy(const tk_rules *rules)
{
    static tk_backend_specs specs;
    specs.count = 0;
    for (int b = 0; b < rules->backends.count; b++) {
        tk_error err;
        FUZZ_REQUIRE(tk_backend_specs_add_local(&specs, "auto", &err) == TK_OK);
        specs.items[b].name[0] = '\0';
    }
    for (int b = 0; b < specs.count; b++) memcpy(specs.items[b].name, rules->backends.names[b], TK_MAX_BACKEND_NAME);
    for (tk_route_strategy strategy = TK_ROUTE_ADAPTIVE; specs.count > 0 && strategy < TK_ROUTE_ONLY; strategy++)
        route_requests(&(tk_router_options){&specs, rules, strategy});
}

static void check_same_rules(const tk_rules *a, const tk_rules *b)
{
    json_t *first = tk_rules_to_json(a), *second = tk_rules_to_json(b);
    json_object_del(first, "prompt_only"); /* only `route eval` uses it, and fits its own */
    json_object_del(second, "prompt_only");
    FUZZ_REQUIRE(json_equal(first, second));
    json_decref(first);
    json_decref(second);
}

/* Not by tk_rules_write(), which waits for the disk. */
static void save_and_route(const tk_rules *fitted)
{
    json_t *document = tk_rules_to_json(fitted);
    FUZZ_REQUIRE(!json_object_update_new(document, json_pack("{s:s, s:i}", "format", "troika-router", "version", 1)));
    static char text[1 << 20];
    const size_t size_bytes = json_dumpb(document, text, sizeof text, 0);
    json_decref(document);
    if (size_bytes > sizeof text) return;

    tk_error err;
    tk_rules read;
    FUZZ_REQUIRE(tk_rules_read(fuzz_file("router.json", text, size_bytes), &read, &err) == TK_OK);
    check_same_rules(fitted, &read);
    route_by_each_strategy(&read);
    tk_rules_free(&read);
}

static void score(const tk_rules *rules, const tk_observations *observations)
{
    tk_error err;
    json_t *scores, *one;
    const char *name;
    const tk_status status = tk_evaluate(rules, observations, observations, &scores, &err);
    FUZZ_REQUIRE(status != TK_NO_MEMORY); /* which is how a score that is not finite would show */
    if (!fuzz_accepted(status, &err)) return;
    const double least_s = json_real_value(json_object_get(json_object_get(scores, "oracle"), "total_s"));
    json_object_foreach (scores, name, one)
        FUZZ_REQUIRE(json_real_value(json_object_get(one, "total_s")) >= least_s * (1 - 1e-9));
    json_decref(scores);
}

static void fit(const tk_observations *observations)
{
    tk_error err;
    tk_rules rules;
    if (!fuzz_accepted(tk_rules_fit(observations, true, &rules, &err), &err)) {
        tk_rules_free(&rules);
        FUZZ_REQUIRE(tk_rules_fit(observations, false, &rules, &err) == TK_OK);
    }
    for (int b = 0; rules.with_pcar >> b; b++) {
        const tk_pcar_quality quality =
            tk_pcar_measure(&rules.pcar[b], observations->workloads, observations->n_workloads, b);
        FUZZ_REQUIRE(isfinite(quality.rmse_ms) && isfinite(quality.r2));
    }
    score(&rules, observations);
    save_and_route(&rules);
    tk_rules_free(&rules);
}

static void try_as_observations(const char *path)
{
    tk_error err;
    tk_buffer text = {0};
    tk_observations observations = {0};
    if (fuzz_accepted(tk_input_read(path, &text, &err), &err) &&
        fuzz_accepted(tk_observations_parse(tk_buffer_text(&text), text.size, &observations, &err), &err) &&
        observations.n_rows > 0)
        fit(&observations);
    tk_observations_free(&observations);
    tk_buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    const char *path = fuzz_file("input", data, size_bytes);
    tk_error err;
    tk_rules rules;
    if (fuzz_accepted(tk_rules_read(path, &rules, &err), &err))
        route_by_each_strategy(&rules);
    else
        try_as_observations(path);
    tk_rules_free(&rules);
    return 0;
}
