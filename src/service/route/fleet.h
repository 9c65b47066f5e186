/* The back ends of one model: the router that chooses among them, and a thread that checks their health. Fleets share
 * nothing, so a service may have one for each of its models. route/dispatch.h takes a request through one. */
#ifndef TK_FLEET_H
#define TK_FLEET_H

#include "base/log.h"
#include "service/backend/backend.h"
#include "service/route/router.h"

typedef struct {
    tk_router_options routing;
    tk_backend_context context; /* its engine and scheduler come later */
    tk_log log;
} tk_fleet_options;

typedef struct {
    tk_fleet_options options;
    tk_router *router;
    void *backends[TK_MAX_BACKENDS]; /* each one's own state */
    atomic_bool cancelled;           /* set to end the attempts of back ends in other processes */
} tk_fleet;

/* For before the model's engine is created, since RKLLM forks, and must be the first to take the NPU. Borrows what the
 * options point to. Every dispatch ends before the fleet does. */
tk_status tk_fleet_create(const tk_fleet_options *options, tk_fleet **out, tk_error *err);
void tk_fleet_destroy(tk_fleet *fleet);

/* Gives it the loaded model, of whose requests `slots` run at once. It can then serve. */
void tk_fleet_attach(tk_fleet *fleet, const tk_engine *engine, tk_scheduler *scheduler, int slots);

/* Starts the health checks. Call it once the server listens, so that they can find an upstream to be itself. */
tk_status tk_fleet_watch(tk_fleet *fleet, tk_error *err);

/* The time to tell the router. It is the engine's, so that an emulated chip is routed in the time it was calibrated in.
 */
int64_t tk_fleet_now_ns(const tk_fleet *fleet);

/* Whether any back end is known to be able to serve: TK_IO if none is and the engine is broken, otherwise TK_BUSY. */
tk_status tk_fleet_check(const tk_fleet *fleet, tk_error *err);

/* {"backends": [{"name", "kind", "health", "tier", ...}]}; NULL if memory runs out. */
json_t *tk_fleet_describe(const tk_fleet *fleet);

#endif
