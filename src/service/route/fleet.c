#include "service/route/fleet.h"

#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/thread.h"
#include "base/util.h"

enum { STEP_MS = 20, CHECK_TIMEOUT_S = 3 };

/* One upstream's checks. They all run side by side, so a dead board delays no other's. */
typedef struct {
    tk_call *call; /* NULL between checks */
    bool asking_slots;
    int64_t due_ns;
    tk_health logged;
    bool slots_known;
} watch;

typedef struct {
    tk_fleet fleet; /* first, so that each converts to the other */
    watch watches[TK_MAX_BACKENDS];
    pthread_t thread;
    bool watching;
    atomic_bool stop;
} watched_fleet;

tk_status tk_fleet_create(const tk_fleet_options *options, tk_fleet **out, tk_error *err)
{
    *out = NULL;
    tk_fleet *fleet = tk_calloc(1, sizeof(watched_fleet));
    if (!fleet) return tk_fail_memory(err, "starting the router");
    fleet->options = *options;
    snprintf(fleet->id, sizeof fleet->id, "%016" PRIx64, tk_random_seed());

    const tk_backend_specs *specs = options->routing.backends;
    tk_status status = tk_router_create(&options->routing, &fleet->router, err);
    for (int b = 0; status == TK_OK && b < specs->count; b++)
        if (tk_backend_is_http(&specs->items[b]))
            status = tk_upstream_create(&specs->items[b], &fleet->upstreams[b], err);
    if (status == TK_OK)
        *out = fleet;
    else
        tk_fleet_destroy(fleet);
    return status;
}

void tk_fleet_destroy(tk_fleet *fleet)
{
    if (!fleet) return;
    watched_fleet *self = (watched_fleet *)fleet;
    atomic_store(&self->stop, true);
    if (self->watching) pthread_join(self->thread, NULL);
    for (int b = 0; b < TK_MAX_BACKENDS; b++) tk_upstream_destroy(fleet->upstreams[b]);
    tk_router_destroy(fleet->router);
    tk_free(fleet);
}

int64_t tk_fleet_now_ns(const tk_fleet *fleet)
{
    return tk_engine_now_ns(fleet->options.engine);
}

static const tk_backend_spec *spec_of(const tk_fleet *fleet, int backend)
{
    return &fleet->options.routing.backends->items[backend];
}

static void ask(const tk_fleet *fleet, int backend, watch *w, const char *path)
{
    const tk_call_request request = {.path = path, .via = fleet->id, .timeout_s = CHECK_TIMEOUT_S};
    tk_call_start(fleet->upstreams[backend], &request, &w->call, &(tk_error){0}); /* or at the next interval */
}

/* A server that lacks the path is alive all the same. */
static tk_health judge(int http_status, tk_error *why)
{
    if (http_status == TK_HTTP_LOOP) return TK_HEALTH_ITSELF;
    tk_fail(why, TK_IO, "its health check gave status %d", http_status);
    return http_status < 500 || http_status == 501 ? TK_HEALTH_UP : TK_HEALTH_DOWN;
}

static void record(const tk_fleet *fleet, int backend, watch *w, tk_health found, tk_error *why)
{
    const tk_health health = tk_router_set_health(fleet->router, backend, found, tk_fleet_now_ns(fleet));
    if (found != TK_HEALTH_UP) w->slots_known = false;
    if (health == w->logged || health != found) return;
    w->logged = health;
    const char *name = spec_of(fleet, backend)->name;
    if (health == TK_HEALTH_UP) tk_fail(why, TK_OK, "back end %s is up", name);
    if (health == TK_HEALTH_DOWN) tk_fail_within(why, TK_IO, "back end %s is down", name);
    if (health == TK_HEALTH_ITSELF) tk_fail(why, TK_IO, "back end %s is this server itself, and is left out", name);
    tk_log_line(&fleet->options.log, why->message);
}

static void take_slots(const tk_fleet *fleet, int backend, const tk_buffer *text)
{
    json_t *props = json_loadb(tk_buffer_text(text), text->size, JSON_ALLOW_NUL, NULL);
    const json_int_t slots = json_integer_value(json_object_get(props, "total_slots"));
    if (slots > 0) tk_router_set_slots(fleet->router, backend, (int)TK_MIN(slots, TK_MAX_SLOTS));
    json_decref(props);
}

static bool is_busy(const tk_fleet *fleet, int backend)
{
    const tk_backend_state state = tk_router_describe(fleet->router, backend);
    return state.health == TK_HEALTH_UP && state.in_queue > 0;
}

static void step(const tk_fleet *fleet, int backend, watch *w)
{
    const tk_backend_spec *spec = spec_of(fleet, backend);
    if (!w->call && tk_now_ns() >= w->due_ns && w->logged != TK_HEALTH_ITSELF) {
        w->due_ns = tk_now_ns() + (int64_t)(fleet->options.health_interval_s * 1e9);
        w->asking_slots = false;
        ask(fleet, backend, w, spec->kind->health_path);
    }
    if (!w->call) return;
    tk_error why;
    const bool failed = tk_call_poll(w->call, 0, &why) != TK_OK;
    if (!failed && !w->call->ended) return;

    const tk_health found = failed ? TK_HEALTH_DOWN : judge(w->call->http_status, &why);
    /* A server that does one thing at a time is silent while it works, and its requests will show if it has died. */
    const bool excused = failed && !w->call->ended && is_busy(fleet, backend);
    if (w->asking_slots)
        take_slots(fleet, backend, &w->call->received);
    else if (!excused)
        record(fleet, backend, w, found, &why);
    tk_call_end(w->call);
    w->call = NULL;
    if (found != TK_HEALTH_UP || w->slots_known || spec->slots || !spec->kind->llama_api) return;
    w->asking_slots = w->slots_known = true;
    ask(fleet, backend, w, "/props");
}

static void check_rkllm(const tk_fleet *fleet, int backend, watch *w)
{
    tk_error why;
    const bool ready = tk_rkllm_check(fleet->options.rkllm, &why) == TK_OK;
    record(fleet, backend, w, ready ? TK_HEALTH_UP : TK_HEALTH_DOWN, &why);
}

static void *watch_all(void *context)
{
    watched_fleet *self = context;
    const tk_fleet *fleet = &self->fleet;
    watch *watches = self->watches;
    while (!atomic_load(&self->stop)) {
        for (int b = 0; b < fleet->options.routing.backends->count; b++) {
            if (fleet->upstreams[b])
                step(fleet, b, &watches[b]);
            else if (tk_backend_is_rkllm(spec_of(fleet, b)))
                check_rkllm(fleet, b, &watches[b]);
            else /* a local policy that failed has only to rest */
                tk_router_set_health(fleet->router, b, TK_HEALTH_UP, tk_fleet_now_ns(fleet));
        }
        poll(NULL, 0, STEP_MS);
    }
    for (int b = 0; b < TK_MAX_BACKENDS; b++) tk_call_end(watches[b].call);
    return NULL;
}

tk_status tk_fleet_watch(tk_fleet *fleet, tk_error *err)
{
    watched_fleet *self = (watched_fleet *)fleet;
    const int count = fleet->options.routing.backends->count;
    if (count == 1 && tk_backend_is_local(spec_of(fleet, 0))) return TK_OK;
    /* RKLLM's health is known already, so the first request may go by it. */
    for (int b = 0; b < count; b++)
        if (tk_backend_is_rkllm(spec_of(fleet, b))) check_rkllm(fleet, b, &self->watches[b]);
    TK_TRY(tk_thread_start(&self->thread, watch_all, self, err));
    self->watching = true;
    return TK_OK;
}

tk_status tk_fleet_check(const tk_fleet *fleet, tk_error *err)
{
    bool has_local = false;
    for (int b = 0; b < fleet->options.routing.backends->count; b++) {
        const bool is_local = tk_backend_is_local(spec_of(fleet, b));
        if (is_local ? !tk_engine_is_broken(fleet->options.engine)
                     : tk_router_describe(fleet->router, b).health == TK_HEALTH_UP)
            return TK_OK;
        has_local |= is_local;
    }
    return has_local ? tk_fail(err, TK_IO, "a device that is needed has failed: restart the server")
                     : tk_fail(err, TK_BUSY, "every back end is down");
}

static json_t *describe_backend(const tk_fleet *fleet, int backend)
{
    static const char *const healths[] = {"up", "down", "itself"};
    const tk_backend_spec *spec = spec_of(fleet, backend);
    const tk_backend_state state = tk_router_describe(fleet->router, backend);
    /* clang-format off */
    return json_pack("{s:s, s:s, s:s, s:i, s:i, s:i, s:i, s:I, s:I, s:o}",
                     "name", spec->name,
                     "kind", tk_backend_is_local(spec) ? "local" : spec->kind->name,
                     "health", healths[state.health],
                     "tier", spec->tier,
                     "slots", state.slots,
                     "in_queue", state.in_queue,
                     "conversations_held", state.conversations_held,
                     "served", (json_int_t)state.served,
                     "failed", (json_int_t)state.failed,
                     "typical_ms", state.typical.total_ms > 0 ? json_real(state.typical.total_ms) : json_null());
    /* clang-format on */
}

json_t *tk_fleet_describe(const tk_fleet *fleet)
{
    json_t *list = json_array();
    for (int b = 0; b < fleet->options.routing.backends->count; b++)
        if (json_array_append_new(list, describe_backend(fleet, b)) != 0) {
            json_decref(list);
            return NULL;
        }
    return json_pack("{s:o}", "backends", list);
}
