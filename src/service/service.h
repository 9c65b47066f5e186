/* The models on offer, loaded on demand. They share the devices and one budget of memory.
 *
 * A request acquires its model and releases it when the reply is over. One that is loaded is given at once. Other
 * requests wait in line, and the first in line loads its model. To make room, the least recently used idle model is
 * unloaded. If none is idle, the least recently used takes no more requests, and goes when its last reply has ended.
 * A model that could not be opened, or would not fit even alone, unloads no other.
 *
 * The main model, that of `serve MODEL`, is loaded at the start, stays, and answers to any name that is not another's.
 *
 *     create; pin any models; start; once the server listens, watch; ...; cancel if need be; destroy
 *
 * After the start, every function is thread-safe. */
#ifndef TK_SERVICE_H
#define TK_SERVICE_H

#include "service/served_model.h"

typedef struct tk_service tk_service;

/* What the program does around a model's life. Each is called on whichever thread loads or unloads it. */
typedef struct {
    void *context;
    void (*set_defaults)(void *context, tk_generation_options *defaults); /* lays the user's over the model's */
    tk_status (*loaded)(void *context, const tk_served_model *model, tk_error *err); /* the engine is still idle */
    void (*stopped)(void *context, const tk_served_model *model);                    /* it is idle again, for good */
} tk_service_hooks;

/* Borrows what it points to. */
typedef struct {
    bool offers_stored;     /* otherwise there is only the main model */
    const char *models_dir; /* or NULL */
    int max_loaded;         /* 0 for as many as fit */
    double keep_alive_s;    /* how long a model stays once it is idle, unless a request says; may be INFINITY */

    tk_engine_options engine; /* with stored models on offer, `memory_bytes` is for all together */
    const char *draft_path;   /* the main model's; or NULL */
    tk_vision_options vision; /* its path is the main model's */
    tk_scheduler_options scheduling;
    tk_fleet_options routing; /* with every back end, and with a context that names no model */
    tk_request_rules rules;
    tk_service_hooks hooks;
    tk_log log;
} tk_service_options;

tk_status tk_service_create(const tk_service_options *options, tk_service **out, tk_error *err);
void tk_service_destroy(tk_service *service); /* every model has been released */

/* Takes over `stored`, also after a failure, and opens a model that will be loaded at the start and never unloaded. */
tk_status tk_service_pin(tk_service *service, tk_stored_model *stored, bool is_main,
                         const tk_template_file *template_file, tk_error *err);

tk_status tk_service_start(tk_service *service, const tk_machine *machine, tk_error *err);
tk_status tk_service_watch(tk_service *service, tk_error *err); /* starts the pinned models' health checks */

/* Ends every reply and every wait, and refuses new ones. */
void tk_service_cancel(tk_service *service);

const tk_served_model *tk_service_main_model(const tk_service *service); /* or NULL */

typedef struct {
    const char *name;    /* NULL for the main model */
    double keep_alive_s; /* replaces the model's until it is unloaded; NAN leaves it */
    double context;      /* the tokens that the client wants room for, or 0; it can lift a stored model's own num_ctx */
    bool needs_text;     /* a model that does not generate is refused, without being loaded */

    bool (*has_left)(void *client); /* asked now and then during a wait; may be NULL */
    void *client;
} tk_model_request;

/* TK_NOT_FOUND if no model has the name, and only then. TK_CANCELLED if the client has left or the service has been
 * cancelled. Any other failure is the model's, and the next request tries again. */
tk_status tk_service_acquire(tk_service *service, const tk_model_request *request, const tk_served_model **out,
                             tk_error *err);
void tk_service_release(tk_service *service, const tk_served_model *model); /* accepts NULL */

/* Unloads the model of that name now if it is idle, and otherwise after its last reply. False if it is pinned. */
bool tk_service_unload(tk_service *service, const char *name);

/* The model stays loaded during the call, which must be quick and must not call the service. `expires_in_s` may be
 * INFINITY. */
typedef void tk_loaded_visitor(void *context, const tk_served_model *model, double expires_in_s);
void tk_service_visit_loaded(tk_service *service, tk_loaded_visitor *visit, void *context);

/* A model that a request could name. */
typedef struct {
    const tk_stored_model *stored;
    tk_model_facts facts;
    int context; /* what it has if it is loaded, and otherwise the most that it would get */
} tk_offer;

/* Visits them all, the main model first; or, given a name, the one that would answer to it, as acquiring does. */
typedef void tk_offer_visitor(void *context, const tk_offer *offer);
tk_status tk_service_visit_offers(tk_service *service, const char *name, tk_offer_visitor *visit, void *context,
                                  tk_error *err);

typedef struct {
    int loaded;
    uint64_t loads, failed_loads, evictions; /* since the start */
} tk_service_metrics;

tk_service_metrics tk_service_measure(tk_service *service);

#endif
