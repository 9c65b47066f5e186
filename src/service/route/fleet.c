#include "service/route/fleet.h"

#include <poll.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "base/thread.h"

enum { STEP_MS = 20 };

typedef struct {
    tk_fleet fleet; /* first, so that each converts to the other */
    tk_health logged[TK_MAX_BACKENDS];
    atomic_uint checked; /* the back ends whose first check is over */
    pthread_t thread;
    bool watching;
    atomic_bool stop;
} watched_fleet;

static const tk_backend_spec *spec_of(const tk_fleet *fleet, int backend)
{
    return &fleet->options.routing.backends->items[backend];
}

tk_status tk_fleet_create(const tk_fleet_options *options, tk_fleet **out, tk_error *err)
{
    *out = NULL;
    tk_fleet *fleet = tk_calloc(1, sizeof(watched_fleet));
    if (!fleet) return tk_fail_memory(err, "starting the router");
    fleet->options = *options;
    tk_status status = tk_router_create(&options->routing, &fleet->router, err);
    for (int b = 0; status == TK_OK && b < options->routing.backends->count; b++) {
        const tk_backend_spec *spec = spec_of(fleet, b);
        status = spec->kind->ops->create(spec, &fleet->options.context, &fleet->backends[b], err);
    }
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
    for (int b = 0; b < fleet->options.routing.backends->count; b++)
        spec_of(fleet, b)->kind->ops->destroy(fleet->backends[b]);
    tk_router_destroy(fleet->router);
    tk_free(fleet);
}

void tk_fleet_attach(tk_fleet *fleet, const tk_engine *engine, tk_scheduler *scheduler, int slots)
{
    fleet->options.context.engine = engine;
    fleet->options.context.scheduler = scheduler;
    for (int b = 0; b < fleet->options.routing.backends->count; b++)
        if (tk_backend_is_local(spec_of(fleet, b))) tk_router_set_slots(fleet->router, b, slots);
}

int64_t tk_fleet_now_ns(const tk_fleet *fleet)
{
    return tk_engine_now_ns(fleet->options.context.engine);
}

static void log_health(watched_fleet *self, int backend, tk_health health, tk_error *why)
{
    if (health == self->logged[backend]) return;
    self->logged[backend] = health;
    const char *name = spec_of(&self->fleet, backend)->name;
    if (health == TK_HEALTH_UP) tk_fail(why, TK_OK, "back end %s is up", name);
    if (health == TK_HEALTH_DOWN) tk_fail_within(why, TK_IO, "back end %s is down", name);
    if (health == TK_HEALTH_ITSELF) tk_fail(why, TK_IO, "back end %s is this server itself, and is left out", name);
    tk_log_line(&self->fleet.options.log, why->message);
}

static void check_backend(watched_fleet *self, int backend)
{
    const tk_fleet *fleet = &self->fleet;
    const tk_backend_state state = tk_router_describe(fleet->router, backend);
    if (state.health == TK_HEALTH_ITSELF) return;
    tk_error why;
    if (state.is_stalled) {
        tk_fail(&why, TK_IO, "it has left requests unanswered");
        log_health(self, backend, TK_HEALTH_DOWN, &why);
    }
    tk_health_check check = {state.health == TK_HEALTH_UP && state.in_queue > 0, .is_stalled = state.is_stalled};
    const tk_health found = spec_of(fleet, backend)->kind->ops->check(fleet->backends[backend], &check, &why);
    tk_router_set_slots(fleet->router, backend, check.slots);
    if (found == TK_HEALTH_UNKNOWN) return;
    if (found == TK_HEALTH_UP && state.is_stalled) tk_router_saw_answer(fleet->router, backend);
    const tk_health health = tk_router_set_health(fleet->router, backend, found, tk_fleet_now_ns(fleet));
    atomic_fetch_or(&self->checked, 1U << backend);
    if (health == found) log_health(self, backend, health, &why);
}

/* No check waits, so a dead board delays no other's. */
static void check_all(watched_fleet *self)
{
    for (int b = 0; b < self->fleet.options.routing.backends->count; b++) check_backend(self, b);
}

static void *watch_all(void *context)
{
    watched_fleet *self = context;
    for (; !atomic_load(&self->stop); poll(NULL, 0, STEP_MS)) check_all(self);
    return NULL;
}

tk_status tk_fleet_watch(tk_fleet *fleet, tk_error *err)
{
    watched_fleet *self = (watched_fleet *)fleet;
    if (fleet->options.routing.backends->count == 1 && tk_backend_is_local(spec_of(fleet, 0))) return TK_OK;
    check_all(self); /* so that the first request can go by what is known already */
    TK_TRY(tk_thread_start(&self->thread, watch_all, self, err));
    self->watching = true;
    return TK_OK;
}

tk_status tk_fleet_check(const tk_fleet *fleet, tk_error *err)
{
    const unsigned checked = atomic_load(&((const watched_fleet *)fleet)->checked);
    bool has_local = false;
    for (int b = 0; b < fleet->options.routing.backends->count; b++) {
        const bool is_local = tk_backend_is_local(spec_of(fleet, b));
        if (is_local ? !tk_engine_is_broken(fleet->options.context.engine)
                     : checked >> b & 1 && tk_router_describe(fleet->router, b).health == TK_HEALTH_UP)
            return TK_OK;
        has_local |= is_local;
    }
    return has_local ? tk_fail(err, TK_IO, "a device that is needed has failed: restart the server")
                     : tk_fail(err, TK_BUSY, "every back end is down, or has yet to pass a health check");
}

static json_t *describe_backend(const tk_fleet *fleet, int backend)
{
    static const char *const healths[] = {"up", "down", "itself"};
    const tk_backend_spec *spec = spec_of(fleet, backend);
    const tk_backend_state state = tk_router_describe(fleet->router, backend);
    /* clang-format off */
    return json_pack("{s:s, s:s, s:s, s:i, s:i, s:i, s:i, s:I, s:I, s:o}",
                     "name", spec->name,
                     "kind", spec->kind->name,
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
