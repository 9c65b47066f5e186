/* Chooses a back end for each live request, and learns from how it went. It does no I/O and reads no clock: callers
 * say what time it is. Every function is thread-safe.
 *
 *     tk_router_assign(router, &query, now, &ticket);   send it to ticket.backend
 *     tk_router_saw_output(router, &ticket, now);       whenever more of the reply is seen
 *     tk_router_finish(router, &ticket, &outcome, now); always
 */
#ifndef TK_ROUTER_H
#define TK_ROUTER_H

#include "service/backend/report.h"
#include "service/route/queue.h"
#include "service/route/residency.h"
#include "service/route/rules.h"

typedef struct tk_router tk_router;

typedef enum {
    TK_ROUTE_ADAPTIVE,
    TK_ROUTE_PCAR,
    TK_ROUTE_PSR,
    TK_ROUTE_PSR_EFFECTIVE,
    TK_ROUTE_ONLY
} tk_route_strategy;
typedef enum { TK_LEAST_LATENCY, TK_LEAST_FIRST_TOKEN, TK_LEAST_ENERGY } tk_route_objective;

typedef struct {
    const tk_backend_specs *backends;
    const tk_rules *rules;      /* matched to the back ends by name; `adaptive` and `only` can do with NULL */
    tk_route_strategy strategy; /* where it names a back end that cannot be used, `adaptive` decides */
    int only;                   /* the back end of TK_ROUTE_ONLY */
    tk_route_objective objective;
} tk_router_options;

/* Sets the strategy and objective from the words of --route and --objective, which may be NULL, and checks them against
 * the back ends. Failures are wrong usage. */
tk_status tk_router_parse(const char *strategy, const char *objective, tk_router_options *options, tk_error *err);

/* Borrows what the options point to. TK_INVALID if the rules lack what the strategy needs. */
tk_status tk_router_create(const tk_router_options *options, tk_router **out, tk_error *err);
void tk_router_destroy(tk_router *router);

typedef struct {
    tk_route_prompt prompt;
    int max_output;    /* negative if there is no cap */
    bool exact_output; /* the reply will run to its cap */
    bool no_cache;
    tk_backend_set allowed;
} tk_query;

/* The router points to a ticket until it is finished. */
typedef struct {
    int backend;
    tk_shape expected;

    /* Private. */
    tk_place place;
    tk_lookup lookup;
    uint64_t resident;
    int64_t assigned_ns;
    double predicted_ms; /* its wait and its work */
    double first_token_ms;
    bool exact_output, saw_output;
} tk_ticket;

/* False if no allowed back end can be used. Those that are down are tried only when no other is left. */
bool tk_router_assign(tk_router *router, const tk_query *query, int64_t now_ns, tk_ticket *ticket);
void tk_router_saw_output(tk_router *router, tk_ticket *ticket, int64_t now_ns);

typedef enum {
    TK_SERVED,
    TK_REFUSED,   /* by a sound back end: nothing is learnt */
    TK_ABANDONED, /* by the client; a back end that leaves a few in a row unanswered has stalled */
    TK_FAILED,    /* the back end is down until it passes a health check, and for longer each time in a row */
    TK_TIMED_OUT, /* it has failed, and has stalled */
} tk_outcome;

/* The report is needed only with TK_SERVED. */
void tk_router_finish(tk_router *router, tk_ticket *ticket, tk_outcome outcome, const tk_report *report,
                      int64_t now_ns);

/* The result of a health check. Returns the health that the back end now has. One that has stalled stays down, whatever
 * its checks find, until it serves a request or is said to have answered. */
tk_health tk_router_set_health(tk_router *router, int backend, tk_health found, int64_t now_ns);
void tk_router_saw_answer(tk_router *router, int backend);

/* For a back end whose spec did not say. */
void tk_router_set_slots(tk_router *router, int backend, int slots);

typedef struct {
    tk_health health;
    bool is_stalled;
    int in_queue, slots;
    int conversations_held; /* as far as is believed */
    uint64_t served, failed;
    tk_latency typical; /* predicted for TK_TYPICAL_SHAPE; 0 while it is unknown */
} tk_backend_state;

#define TK_TYPICAL_SHAPE ((tk_shape){512, 128, 0})

tk_backend_state tk_router_describe(tk_router *router, int backend);

#endif
