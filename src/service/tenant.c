/* Opens, loads and unloads one model. */
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/util.h"
#include "engine/draft/pair.h"
#include "service/defaults.h"
#include "service/service_internal.h"

/* An upstream that names no model is the main model's. It could answer for any other only with the wrong model. */
static bool serves(const tk_backend_spec *spec, const char *name, bool is_main)
{
    if (tk_backend_is_local(spec) || !strcmp(spec->served_model, "*")) return true;
    return *spec->served_model ? tk_names_match(spec->served_model, name) : is_main;
}

static tk_status create_fleet(const tk_service *service, tk_tenant *tenant, bool is_main, tk_error *err)
{
    tk_served_model *model = &tenant->model;
    tk_fleet_options options = service->options.routing;
    const tk_backend_specs *all = options.routing.backends;
    for (int b = 0; b < all->count; b++) {
        if (!serves(&all->items[b], model->stored.name, is_main)) continue;
        tk_backend_spec *spec = &tenant->backends.items[tenant->backends.count++];
        *spec = all->items[b];
        if (*spec->served_model && !*spec->model) snprintf(spec->model, sizeof spec->model, "%s", model->stored.name);
    }
    if (tenant->backends.count == 0)
        return tk_fail(err, TK_UNSUPPORTED, "the server has --no-local, and no --upstream is for this model");

    options.routing.backends = &tenant->backends;
    if (options.routing.strategy == TK_ROUTE_ONLY) {
        options.routing.only = tk_backend_specs_find(&tenant->backends, all->items[options.routing.only].name);
        if (options.routing.only < 0) options.routing.strategy = TK_ROUTE_ADAPTIVE;
    }
    options.context.model_name = model->stored.name;
    options.context.tokenizer = model->tokenizer;
    options.context.dialect = model->dialect;
    options.context.defaults = model->defaults;
    return tk_fleet_create(&options, &model->fleet, err);
}

static void set_defaults(const tk_service_options *options, tk_served_model *model)
{
    model->rules = options->rules;
    options->hooks.set_defaults(options->hooks.context, &model->defaults);
    if (model->rules.fixed_seed || tk_preset_seed(&model->preset) < 0) return;
    model->rules.fixed_seed = true;
    model->defaults.sampling.seed = (uint64_t)tk_preset_seed(&model->preset);
}

tk_status tk_tenant_open(const tk_service *service, tk_stored_model *stored, bool is_main,
                         const tk_template_file *template_file, tk_tenant **out, tk_error *err)
{
    *out = NULL;
    tk_tenant *tenant = tk_calloc(1, sizeof *tenant);
    if (!tenant) {
        tk_stored_model_free(stored);
        return tk_fail_memory(err, "opening the model");
    }
    tenant->model.stored = *stored;
    *stored = (tk_stored_model){0};
    tenant->keep_alive_s = service->options.keep_alive_s;
    tk_vision_options vision = service->options.vision;
    if (!is_main) vision.path = NULL;
    tk_status status = tk_served_model_open(&tenant->model, template_file, vision, err);
    if (status == TK_OK) {
        set_defaults(&service->options, &tenant->model);
        if (!service->options.engine.context)
            tenant->preset_context = tk_preset_context(&tenant->model.preset, tenant->model.facts.trained_context);
        status = create_fleet(service, tenant, is_main, err);
    }
    if (status == TK_OK)
        *out = tenant;
    else
        tk_tenant_destroy(service, tenant);
    return status;
}

static tk_engine_options engine_options(const tk_service *service, const tk_tenant *tenant)
{
    tk_engine_options options = service->options.engine;
    options.machine = &service->machine;
    options.runtime = service->runtime;
    if (service->options.offers_stored) options.memory_bytes = 0; /* the ledger has the budget */
    if (!options.context) options.context = tenant->preset_context;
    return options;
}

tk_status tk_tenant_measure(const tk_service *service, const tk_tenant *tenant, size_t room_bytes, size_t *size_bytes,
                            tk_error *err)
{
    tk_engine_options options = engine_options(service, tenant);
    options.memory_bytes = TK_MAX(room_bytes, 1);
    options.progress = (tk_progress){0};
    const tk_status status = tk_engine_measure_with_head(tenant->model.file, &options, size_bytes, err);
    if (status != TK_NO_MEMORY || service->options.engine.memory_bytes) return status;
    return tk_fail(err, status, "too little memory: it needs more than the %zu MiB that it could have%s",
                   room_bytes / TK_MIB, options.context ? "; try a shorter context" : "");
}

static bool goes_on_loading(void *is_cancelled, const char *what, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)what, (void)done_bytes, (void)total_bytes;
    return !atomic_load((atomic_bool *)is_cancelled);
}

static tk_scheduler_options scheduler_options(const tk_service *service, const tk_tenant *tenant)
{
    tk_scheduler_options options = service->options.scheduling;
    const bool cpu_alone = tk_engine_describe(tenant->model.engine)->devices_in_use == 1; /* device 0 is always a CPU */
    options.exact_only = cpu_alone || !strcasecmp(tk_backend_specs_sole_policy(&tenant->backends), "only:cpu");
    options.stores_at_end = !tenant->is_pinned;
    return options;
}

tk_status tk_tenant_load(tk_service *service, tk_tenant *tenant, size_t reclaimable_bytes, tk_error *err)
{
    tk_served_model *model = &tenant->model;
    const tk_service_hooks *hooks = &service->options.hooks;
    tk_engine_options options = engine_options(service, tenant);
    options.reclaimable_bytes = reclaimable_bytes;
    if (!tenant->is_pinned) options.progress = (tk_progress){goes_on_loading, &service->is_cancelled};
    tk_vision_share_budget(model->vision, model->file, &options);
    const char *draft_path = tenant == service->main ? service->options.draft_path : NULL;
    TK_TRY(tk_engine_create_with_draft(model->file, draft_path, &options, &model->engine, err));
    TK_TRY(hooks->loaded(hooks->context, model, err));
    const tk_scheduler_options scheduling = scheduler_options(service, tenant);
    if (model->facts.generates)
        TK_TRY(tk_scheduler_create(model->engine, model->tokenizer, &scheduling, &model->scheduler, err));
    else
        TK_TRY(tk_embedder_create(model->file, model->engine, model->tokenizer, &model->embedder, err));
    tk_fleet_attach(model->fleet, model->engine, model->scheduler, model->rules.max_streams);
    return TK_OK;
}

void tk_tenant_destroy(const tk_service *service, tk_tenant *tenant)
{
    if (!tenant) return;
    tk_served_model *model = &tenant->model;
    const bool has_served = model->scheduler || model->embedder;
    tk_fleet_destroy(model->fleet);
    tk_scheduler_destroy(model->scheduler);
    tk_embedder_destroy(model->embedder);
    if (has_served) service->options.hooks.stopped(service->options.hooks.context, model);
    tk_engine_destroy(model->engine);
    tk_served_model_close(model);
    tk_free(tenant);
    malloc_trim(0); /* a tokenizer is many small blocks, which the allocator would keep from the next model */
}
