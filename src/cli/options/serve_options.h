/* The options of `troika serve`. */
#ifndef TK_SERVE_OPTIONS_H
#define TK_SERVE_OPTIONS_H

#include "cli/command.h"
#include "cli/options/address.h"
#include "cli/options/route_options.h"
#include "cli/options/sampling.h"
#include "server/http/http.h"

enum { TK_LIST_BYTES = 4096 };

typedef struct {
    tk_common_settings common;
    tk_planning planning;
    tk_sampling sampling;
    tk_routing_settings routing;
    const char *host, *alias, *template_file;
    const char *variables, *reasoning, *effort; /* see tk_serve_variables() */
    const char *pooling;                        /* what an embedding model must pool by; or NULL */
    int port, reasoning_budget, drain_s, cache_mib;
    float ping_interval_s;
    const char *models_dir;
    int max_loaded;
    double keep_alive_s; /* NAN until it is known */
    tk_address address;  /* from `host`, `port` and OLLAMA_HOST */
    bool always_on, no_prefill, offline;
    char keys[TK_LIST_BYTES + 1], hosts[TK_LIST_BYTES + 1], origins[TK_LIST_BYTES + 1];
    tk_vision_options vision;
    const char *media_path;
    char image_hosts[TK_LIST_BYTES + 1];
    tk_daemon_limits limits;
    tk_scheduler_options scheduling;
    size_t disk_bytes, disk_daily_bytes, disk_floor_bytes;
} tk_serve_settings;

extern const tk_option_group tk_serve_groups[];
extern const tk_serve_settings tk_serve_defaults;

tk_status tk_serve_prepare(void *data, tk_error *err);

/* The template's variables that the options set, for the caller to release; NULL if there are none. */
tk_status tk_serve_variables(const tk_serve_settings *settings, json_t **out, tk_error *err);

/* Otherwise there is only MODEL. */
static inline bool tk_serve_offers_stored(const tk_serve_settings *settings)
{
    return !settings->common.model || settings->models_dir;
}

#endif
