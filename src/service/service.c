/* Which models are loaded: the line of requests that wait for one, making room, and unloading those that expire. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/thread.h"
#include "base/util.h"
#include "service/service_internal.h"

enum { WATCH_NS = 50000000 }; /* how often a request that waits looks whether its client is still there */

static void log_about(const tk_service *service, const tk_tenant *tenant, const char *news)
{
    tk_error line;
    tk_fail(&line, TK_OK, "%s %s", tenant->model.stored.name, news);
    tk_log_line(&service->options.log, line.message);
}

/* ---- Unloading. The caller holds the mutex. */

/* Lets go of the mutex meanwhile, since the model writes its prefixes to the disk. */
static void unload(tk_service *service, tk_tenant *tenant, const char *news)
{
    TAILQ_REMOVE(&service->loaded, tenant, link);
    if (service->making_way == tenant) service->making_way = NULL;
    service->counts.loaded--;
    service->n_unloading++;
    pthread_mutex_unlock(&service->mutex);
    if (news) log_about(service, tenant, news);
    tk_tenant_destroy(service, tenant);
    pthread_mutex_lock(&service->mutex);
    service->n_unloading--;
    pthread_cond_broadcast(&service->changed);
}

static void evict(tk_service *service, tk_tenant *tenant)
{
    service->counts.evictions++;
    unload(service, tenant, "is unloaded to make room");
}

static double expires_in_s(const tk_tenant *tenant)
{
    if (tenant->is_pinned) return INFINITY;
    if (tenant->is_leaving) return 0;
    return tenant->keep_alive_s - (tenant->n_users ? 0 : (double)(tk_now_ns() - tenant->idle_since_ns) / 1e9);
}

static void *reap(void *context)
{
    tk_service *service = context;
    pthread_mutex_lock(&service->mutex);
    while (!service->is_ending) {
        tk_tenant *next = NULL;
        for (tk_tenant *tenant = TAILQ_FIRST(&service->loaded); tenant; tenant = TAILQ_NEXT(tenant, link))
            if (!tenant->n_users && (!next || expires_in_s(tenant) < expires_in_s(next))) next = tenant;
        const double wait_s = fmin(next ? expires_in_s(next) : INFINITY, 86400);
        if (next && wait_s <= 0)
            unload(service, next, "is unloaded");
        else
            tk_condition_wait_until(&service->changed, &service->mutex, tk_now_ns() + (int64_t)(wait_s * 1e9));
    }
    pthread_mutex_unlock(&service->mutex);
    return NULL;
}

/* ---- Loading. The caller holds the mutex. */

static tk_status wait_for_change(tk_service *service, const tk_model_request *request, tk_error *err)
{
    tk_condition_wait_until(&service->changed, &service->mutex, tk_now_ns() + WATCH_NS);
    if (atomic_load(&service->is_cancelled)) return tk_fail(err, TK_CANCELLED, "the server is shutting down");
    if (request->has_left && request->has_left(request->client))
        return tk_fail(err, TK_CANCELLED, "the client left while its model was loading");
    return TK_OK;
}

/* What all but the pinned models hold. */
static size_t reclaimable_bytes(const tk_service *service)
{
    size_t size_bytes = 0;
    for (const tk_tenant *tenant = TAILQ_FIRST(&service->loaded); tenant; tenant = TAILQ_NEXT(tenant, link))
        if (!tenant->is_pinned) size_bytes += tk_engine_committed_bytes(tenant->model.engine);
    return size_bytes;
}

static bool has_place(const tk_service *service)
{
    return !service->options.max_loaded || service->counts.loaded < service->options.max_loaded;
}

/* An idle model, or else one that already takes no requests, or else any; of several, the least recently used. */
static tk_tenant *choose_victim(tk_service *service)
{
    tk_tenant *busy = NULL;
    for (tk_tenant *tenant = TAILQ_FIRST(&service->loaded); tenant; tenant = TAILQ_NEXT(tenant, link)) {
        if (tenant->is_pinned) continue;
        if (!tenant->n_users) return tenant;
        if (!busy || (busy != service->making_way && (tenant == service->making_way || tenant->is_leaving)))
            busy = tenant;
    }
    return busy;
}

static tk_status wait_for_unloading(tk_service *service, const tk_model_request *request, tk_error *err)
{
    while (service->n_unloading) TK_TRY(wait_for_change(service, request, err));
    return TK_OK;
}

static tk_status make_room(tk_service *service, const tk_model_request *request, size_t size_bytes, tk_error *err)
{
    for (;;) {
        TK_TRY(wait_for_unloading(service, request, err));
        if (has_place(service) && size_bytes <= tk_ledger_available(tk_runtime_ledger(service->runtime))) return TK_OK;
        tk_tenant *victim = choose_victim(service);
        if (!victim && has_place(service)) return TK_OK; /* the engine makes do with what there is */
        if (!victim) return tk_fail(err, TK_NO_MEMORY, "models that always stay loaded take all of --models-max");
        if (victim->n_users) {
            service->making_way = victim;
            TK_TRY(wait_for_change(service, request, err));
        } else {
            evict(service, victim);
        }
    }
}

/* For a reply that has outgrown what its model reserved. It is called on that model's own thread, which unloading the
 * model would wait for. So the model counts as in use meanwhile, and one that no request is using gets nothing. */
static bool make_room_to_grow(void *context, const tk_account *account)
{
    tk_service *service = context;
    pthread_mutex_lock(&service->mutex);
    tk_tenant *grower = TAILQ_FIRST(&service->loaded);
    while (grower && tk_engine_account(grower->model.engine) != account) grower = TAILQ_NEXT(grower, link);
    bool has_freed = false;
    if (grower && grower->n_users) {
        grower->n_users++;
        has_freed = service->n_unloading > 0;
        while (service->n_unloading) pthread_cond_wait(&service->changed, &service->mutex);
        tk_tenant *victim = has_freed ? NULL : choose_victim(service);
        if (victim && !victim->n_users) {
            evict(service, victim);
            has_freed = true;
        }
        grower->n_users--;
        pthread_cond_broadcast(&service->changed);
    }
    pthread_mutex_unlock(&service->mutex);
    return has_freed;
}

static tk_status check_use(const tk_served_model *model, const tk_model_request *request, tk_error *err)
{
    if (model->facts.generates || !request->needs_text) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED, "%s embeds or reranks, and does not generate text", model->stored.name);
}

/* A stored model's num_ctx is only a default. Held to it, a client that wants more would lose the start of its chat. */
static bool is_too_short(const tk_tenant *tenant, const tk_model_request *request)
{
    const int context = tenant->preset_context;
    return context && context < request->context && context < tenant->model.facts.trained_context;
}

/* Lets go of the mutex for the slow steps. Leaves *tenant to be destroyed after a failure. */
static tk_status open_and_load(tk_service *service, const tk_model_request *request, tk_stored_model *stored,
                               tk_tenant **tenant, tk_error *err)
{
    TK_TRY(wait_for_unloading(service, request, err));
    const size_t room_bytes = tk_ledger_available(tk_runtime_ledger(service->runtime)) + reclaimable_bytes(service);
    size_t size_bytes = 0;
    pthread_mutex_unlock(&service->mutex);
    tk_status status = tk_tenant_open(service, stored, false, NULL, tenant, err);
    if (status == TK_OK) status = check_use(&(*tenant)->model, request, err);
    if (status == TK_OK && is_too_short(*tenant, request)) (*tenant)->preset_context = 0;
    if (status == TK_OK) status = tk_tenant_measure(service, *tenant, room_bytes, &size_bytes, err);
    pthread_mutex_lock(&service->mutex);
    if (status == TK_OK) status = make_room(service, request, size_bytes, err);
    service->making_way = NULL;
    if (status != TK_OK) return status;

    const size_t others_bytes = reclaimable_bytes(service);
    pthread_mutex_unlock(&service->mutex);
    status = tk_tenant_load(service, *tenant, others_bytes, err);
    if (status == TK_OK) status = tk_fleet_watch((*tenant)->model.fleet, err);
    pthread_mutex_lock(&service->mutex);
    return status;
}

static void add_loaded(tk_service *service, tk_tenant *tenant)
{
    TAILQ_INSERT_TAIL(&service->loaded, tenant, link);
    service->counts.loaded++;
    service->counts.loads++;
}

static tk_status load(tk_service *service, const tk_model_request *request, tk_stored_model *stored, tk_tenant **out,
                      tk_error *err)
{
    char name[256];
    snprintf(name, sizeof name, "%s", stored->name);
    tk_tenant *tenant = NULL;
    const tk_status status = open_and_load(service, request, stored, &tenant, err);
    if (status == TK_OK) {
        add_loaded(service, *out = tenant);
        return TK_OK;
    }
    pthread_mutex_unlock(&service->mutex);
    tk_tenant_destroy(service, tenant);
    if (status != TK_CANCELLED) {
        tk_fail_within(err, status, "cannot load %s", name);
        tk_log_line(&service->options.log, err->message);
    }
    pthread_mutex_lock(&service->mutex);
    service->counts.failed_loads += status != TK_CANCELLED;
    return status == TK_NOT_FOUND ? TK_INVALID : status; /* only a file of it is missing */
}

/* One whose files have changed since it was loaded leaves, so that the name gets the new ones. So does one whose
 * context is too short. */
static tk_tenant *find_loaded(tk_service *service, const tk_model_request *request, const tk_stored_model *stored)
{
    for (tk_tenant *tenant = TAILQ_FIRST(&service->loaded); tenant; tenant = TAILQ_NEXT(tenant, link)) {
        if (tenant == service->main || strcmp(tenant->model.stored.name, stored->name) != 0) continue;
        const bool has_changed = strcmp(tenant->model.stored.digest, stored->digest) != 0;
        if (!tenant->is_pinned && !tenant->is_leaving && (has_changed || is_too_short(tenant, request))) {
            tenant->is_leaving = true;
            pthread_cond_broadcast(&service->changed);
        }
        if (!tenant->is_leaving && tenant != service->making_way) return tenant;
    }
    return NULL;
}

static tk_status find_or_load(tk_service *service, const tk_model_request *request, tk_stored_model *stored,
                              tk_tenant **out, tk_error *err)
{
    if ((*out = find_loaded(service, request, stored))) return TK_OK;
    tk_waiter self;
    TAILQ_INSERT_TAIL(&service->line, &self, link);
    tk_status status = TK_OK;
    while (status == TK_OK && !(*out = find_loaded(service, request, stored)))
        if (TAILQ_FIRST(&service->line) != &self)
            status = wait_for_change(service, request, err);
        else if ((status = load(service, request, stored, out, err)) == TK_OK)
            break;
    TAILQ_REMOVE(&service->line, &self, link);
    pthread_cond_broadcast(&service->changed);
    return status;
}

static void mark_used(tk_service *service, tk_tenant *tenant)
{
    TAILQ_REMOVE(&service->loaded, tenant, link);
    TAILQ_INSERT_TAIL(&service->loaded, tenant, link);
}

/* ---- Requests */

tk_status tk_service_find(const tk_service *service, const char *name, tk_stored_model *out, tk_error *err)
{
    *out = (tk_stored_model){0};
    const tk_tenant *main_tenant = service->main;
    if (main_tenant &&
        (!name || !service->options.offers_stored || tk_names_match(name, main_tenant->model.stored.name)))
        return TK_OK;
    const tk_status status = tk_catalog_find(service->options.models_dir, name ? name : "", out, err);
    return main_tenant && status == TK_NOT_FOUND ? TK_OK : status;
}

tk_status tk_service_acquire(tk_service *service, const tk_model_request *request, const tk_served_model **out,
                             tk_error *err)
{
    *out = NULL;
    tk_stored_model stored;
    TK_TRY(tk_service_find(service, request->name, &stored, err));
    tk_tenant *tenant = service->main;
    pthread_mutex_lock(&service->mutex);
    tk_status status = stored.name ? find_or_load(service, request, &stored, &tenant, err) : TK_OK;
    if (status == TK_OK) status = check_use(&tenant->model, request, err);
    if (status == TK_OK) {
        tenant->n_users++;
        if (!isnan(request->keep_alive_s)) tenant->keep_alive_s = request->keep_alive_s;
        mark_used(service, tenant);
        *out = &tenant->model;
    }
    pthread_mutex_unlock(&service->mutex);
    tk_stored_model_free(&stored);
    return status;
}

void tk_service_release(tk_service *service, const tk_served_model *model)
{
    if (!model) return;
    tk_tenant *tenant = (tk_tenant *)model;
    pthread_mutex_lock(&service->mutex);
    tenant->idle_since_ns = tk_now_ns();
    mark_used(service, tenant);
    if (--tenant->n_users == 0 && !tenant->is_pinned) pthread_cond_broadcast(&service->changed);
    pthread_mutex_unlock(&service->mutex);
}

bool tk_service_unload(tk_service *service, const char *name)
{
    bool stays = false;
    tk_tenant *idle = NULL;
    pthread_mutex_lock(&service->mutex);
    for (tk_tenant *tenant = TAILQ_FIRST(&service->loaded); tenant; tenant = TAILQ_NEXT(tenant, link)) {
        if (strcmp(tenant->model.stored.name, name) != 0) continue;
        stays |= tenant->is_pinned;
        if (tenant->is_pinned) continue;
        tenant->keep_alive_s = 0;
        if (!tenant->n_users) idle = tenant;
    }
    if (idle) unload(service, idle, "is unloaded");
    pthread_mutex_unlock(&service->mutex);
    return !stays;
}

void tk_service_visit_loaded(tk_service *service, tk_loaded_visitor *visit, void *context)
{
    pthread_mutex_lock(&service->mutex);
    for (tk_tenant *tenant = TAILQ_FIRST(&service->loaded); tenant; tenant = TAILQ_NEXT(tenant, link))
        visit(context, &tenant->model, expires_in_s(tenant));
    pthread_mutex_unlock(&service->mutex);
}

tk_service_metrics tk_service_measure(tk_service *service)
{
    pthread_mutex_lock(&service->mutex);
    const tk_service_metrics counts = service->counts;
    pthread_mutex_unlock(&service->mutex);
    return counts;
}

/* ---- The service's life */

tk_status tk_service_create(const tk_service_options *options, tk_service **out, tk_error *err)
{
    tk_service *service = *out = tk_calloc(1, sizeof *service);
    if (!service) return tk_fail_memory(err, "starting the server");
    service->options = *options;
    pthread_mutex_init(&service->mutex, NULL);
    tk_condition_init(&service->changed);
    TAILQ_INIT(&service->loaded);
    TAILQ_INIT(&service->line);
    return TK_OK;
}

tk_status tk_service_pin(tk_service *service, tk_stored_model *stored, bool is_main,
                         const tk_template_file *template_file, tk_error *err)
{
    tk_tenant *tenant;
    TK_TRY(tk_tenant_open(service, stored, is_main, template_file, &tenant, err));
    tenant->is_pinned = true;
    if (is_main) service->main = tenant;
    add_loaded(service, tenant);
    return TK_OK;
}

tk_status tk_service_start(tk_service *service, const tk_machine *machine, tk_error *err)
{
    service->machine = *machine;
    TK_TRY(tk_runtime_open(machine, &service->runtime, err));
    tk_ledger *ledger = tk_runtime_ledger(service->runtime);
    if (service->options.offers_stored) {
        tk_ledger_set_budget(ledger, service->options.engine.memory_bytes);
        tk_ledger_set_reclaimer(ledger, (tk_reclaimer){make_room_to_grow, service});
    }
    for (tk_tenant *tenant = TAILQ_FIRST(&service->loaded); tenant; tenant = TAILQ_NEXT(tenant, link))
        TK_TRY(tk_tenant_load(service, tenant, 0, err));
    if (!service->options.offers_stored) return TK_OK;
    TK_TRY(tk_thread_start(&service->reaper, reap, service, err));
    service->has_reaper = true;
    return TK_OK;
}

tk_status tk_service_watch(tk_service *service, tk_error *err)
{
    tk_status status = TK_OK;
    pthread_mutex_lock(&service->mutex);
    for (tk_tenant *tenant = TAILQ_FIRST(&service->loaded); tenant; tenant = TAILQ_NEXT(tenant, link))
        if (status == TK_OK && tenant->is_pinned) status = tk_fleet_watch(tenant->model.fleet, err);
    pthread_mutex_unlock(&service->mutex);
    return status;
}

const tk_served_model *tk_service_main_model(const tk_service *service)
{
    return (const tk_served_model *)service->main;
}

void tk_service_cancel(tk_service *service)
{
    pthread_mutex_lock(&service->mutex);
    atomic_store(&service->is_cancelled, true);
    for (tk_tenant *tenant = TAILQ_FIRST(&service->loaded); tenant; tenant = TAILQ_NEXT(tenant, link)) {
        if (tenant->model.scheduler) {
            tk_scheduler_drain(tenant->model.scheduler, 0);
            tk_scheduler_cancel_all(tenant->model.scheduler);
        }
        atomic_store(&tenant->model.fleet->cancelled, true);
    }
    pthread_cond_broadcast(&service->changed);
    pthread_mutex_unlock(&service->mutex);
}

void tk_service_destroy(tk_service *service)
{
    if (!service) return;
    pthread_mutex_lock(&service->mutex);
    service->is_ending = true;
    pthread_cond_broadcast(&service->changed);
    while (!TAILQ_EMPTY(&service->loaded)) unload(service, TAILQ_FIRST(&service->loaded), NULL);
    pthread_mutex_unlock(&service->mutex);
    if (service->has_reaper) pthread_join(service->reaper, NULL);
    tk_runtime_release(service->runtime);
    pthread_cond_destroy(&service->changed);
    pthread_mutex_destroy(&service->mutex);
    tk_free(service);
}
