/* The back ends of a running server: the router that chooses among them, the upstreams' connections, and a thread that
 * checks their health. */
#ifndef TK_FLEET_H
#define TK_FLEET_H

#include "base/log.h"
#include "engine/engine.h"
#include "service/backend/rkllm/runtime.h"
#include "service/backend/upstream.h"
#include "service/route/router.h"

typedef struct {
    tk_router_options routing;
    double timeout_s; /* how long an upstream may be silent */
    double health_interval_s;
    const tk_engine *engine; /* also the clock, so that an emulated chip is routed in the time it was calibrated in */
    tk_rkllm *rkllm;         /* NULL unless a back end is that */
    tk_log log;
} tk_fleet_options;

typedef struct {
    tk_fleet_options options;
    tk_router *router;
    tk_upstream *upstreams[TK_MAX_BACKENDS]; /* NULL for one that is not reached by HTTP */
    char id[17];                             /* this server's word in TK_VIA_HEADER; random */
    atomic_bool cancelled;                   /* set to end the calls in progress */
} tk_fleet;

/* Borrows what the options point to. Every call and ticket ends before the fleet does. */
tk_status tk_fleet_create(const tk_fleet_options *options, tk_fleet **out, tk_error *err);
void tk_fleet_destroy(tk_fleet *fleet);

/* Starts the health checks. Call it once the server listens, so that they can find an upstream to be itself. */
tk_status tk_fleet_watch(tk_fleet *fleet, tk_error *err);

/* The time to tell the router. */
int64_t tk_fleet_now_ns(const tk_fleet *fleet);

/* Whether any back end can serve: TK_IO if none can and the engine is broken, TK_BUSY if all are upstreams and down. */
tk_status tk_fleet_check(const tk_fleet *fleet, tk_error *err);

/* {"backends": [{"name", "kind", "health", "tier", ...}]}; NULL if memory runs out. */
json_t *tk_fleet_describe(const tk_fleet *fleet);

#endif
