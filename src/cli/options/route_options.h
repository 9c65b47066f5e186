/* The options that declare back ends, and those with which `serve` routes among them. */
#ifndef TK_ROUTE_OPTIONS_H
#define TK_ROUTE_OPTIONS_H

#include "cli/options/planning.h"
#include "service/route/fleet.h"

typedef struct {
    tk_backend_specs specs;
    bool no_local;
    float timeout_s;
} tk_backend_settings;

#define TK_BACKEND_DEFAULTS \
    {                       \
        .timeout_s = 600    \
    }

extern const tk_option tk_backend_options[];

/* For a command's `prepare`. Adds --policy as the local back end unless there is one or --no-local, and checks each
 * local policy against the machine. */
tk_status tk_backends_complete(tk_backend_settings *settings, const tk_planning *planning, tk_error *err);

typedef struct {
    tk_backend_settings backends;
    const char *strategy, *objective, *router_path;
    float health_interval_s;
} tk_routing_settings;

#define TK_ROUTING_DEFAULTS                                     \
    {                                                           \
        .backends = TK_BACKEND_DEFAULTS, .health_interval_s = 2 \
    }

extern const tk_option tk_routing_options[];

/* For `prepare`; includes tk_backends_complete(). */
tk_status tk_routing_complete(tk_routing_settings *settings, const tk_planning *planning, tk_error *err);

/* The options that every model's fleet is made from. They borrow the settings and `rules`, which start from {0} and are
 * to be freed after a failure too. */
tk_status tk_routing_read(const tk_routing_settings *settings, tk_rules *rules, tk_fleet_options *out, tk_error *err);

#endif
