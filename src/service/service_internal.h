/* What the files of the service share. */
#ifndef TK_SERVICE_INTERNAL_H
#define TK_SERVICE_INTERNAL_H

#include <sys/queue.h>

#include "runtime/runtime.h"
#include "service/service.h"

/* A model that is opened, and its place among those that are loaded. */
typedef struct tk_tenant {
    tk_served_model model; /* first, so that each converts to the other */
    tk_backend_specs backends;
    bool is_pinned;
    int preset_context; /* the num_ctx that it is held to; 0 if there is none, or a request has asked for more */

    /* Under the service's mutex, while it is in the list. */
    int n_users;
    bool is_leaving; /* it must be loaded anew, so it takes no more requests, and is unloaded once it is idle */
    double keep_alive_s;
    int64_t idle_since_ns;
    TAILQ_ENTRY(tk_tenant) link;
} tk_tenant;

typedef struct tk_waiter {
    TAILQ_ENTRY(tk_waiter) link;
} tk_waiter;

typedef struct {
    char digest[TK_SHA256_DIGITS + 1];
    tk_model_facts facts;
    int context;
} tk_known_facts;

enum { TK_MAX_KNOWN_FACTS = 512 };

struct tk_service {
    /* Fixed from the start. */
    tk_service_options options;
    tk_machine machine;
    tk_runtime *runtime;
    tk_tenant *main;
    pthread_t reaper;
    bool has_reaper;
    atomic_bool is_cancelled;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    TAILQ_HEAD(, tk_tenant) loaded; /* the least recently used first */
    TAILQ_HEAD(, tk_waiter) line;
    const tk_tenant *making_way; /* takes no more requests, for as long as the first in line waits for its place */
    int n_unloading;             /* out of the list, but still holding memory */
    bool is_ending;
    tk_service_metrics counts;
    tk_known_facts known[TK_MAX_KNOWN_FACTS]; /* a ring, since reading a header takes tens of milliseconds */
    size_t n_known;
};

/* The stored model that answers to the name; `out` stays empty if that is the main model. */
tk_status tk_service_find(const tk_service *service, const char *name, tk_stored_model *out, tk_error *err);

/* ---- One model's life (tenant.c). None of these takes the service's mutex. */

/* Takes over `stored`, also after a failure. Reads no weights, but starts the back ends. */
tk_status tk_tenant_open(const tk_service *service, tk_stored_model *stored, bool is_main,
                         const tk_template_file *template_file, tk_tenant **out, tk_error *err);

/* What it would reserve if it could have `room_bytes`. Fails if that is too little. */
tk_status tk_tenant_measure(const tk_service *service, const tk_tenant *tenant, size_t room_bytes, size_t *size_bytes,
                            tk_error *err);

/* `reclaimable_bytes` is what other models would give up for it later. */
tk_status tk_tenant_load(tk_service *service, tk_tenant *tenant, size_t reclaimable_bytes, tk_error *err);
void tk_tenant_destroy(const tk_service *service, tk_tenant *tenant); /* loaded or not; accepts NULL */

#endif
