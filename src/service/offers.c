/* Which models are on offer, and what is known of each. */
#include <string.h>

#include "base/util.h"
#include "service/defaults.h"
#include "service/service_internal.h"

static bool recall(tk_service *service, const char *digest, tk_known_facts *out)
{
    bool found = false;
    pthread_mutex_lock(&service->mutex);
    for (size_t i = 0; i < TK_MIN(service->n_known, TK_MAX_KNOWN_FACTS) && !found; i++)
        if ((found = !strcmp(service->known[i].digest, digest))) *out = service->known[i];
    pthread_mutex_unlock(&service->mutex);
    return found;
}

static bool sees(const tk_service *service, const tk_stored_model *stored)
{
    const tk_vision_options options = {.stored_path = stored->projector_path,
                                       .is_forbidden = service->options.vision.is_forbidden};
    tk_model_file *file;
    tk_vision *vision = NULL;
    tk_error unused;
    if (tk_model_file_open(stored->path, &file, &unused) == TK_OK) tk_vision_open(file, &options, &vision, &unused);
    const bool has_tower = tk_vision_sees(vision);
    tk_vision_destroy(vision);
    tk_model_file_destroy(file);
    return has_tower;
}

static tk_known_facts learn(tk_service *service, const tk_stored_model *stored)
{
    tk_known_facts known = {.facts = tk_model_facts_at(stored->path)};
    known.facts.sees = known.facts.generates && sees(service, stored);
    memcpy(known.digest, stored->digest, sizeof known.digest);
    tk_preset preset;
    if (tk_preset_read(stored, &preset, &(tk_error){0}) == TK_OK)
        known.context = tk_preset_context(&preset, known.facts.trained_context);
    tk_preset_free(&preset);
    if (service->options.engine.context) known.context = service->options.engine.context;
    if (!known.context) known.context = known.facts.trained_context;
    pthread_mutex_lock(&service->mutex);
    service->known[service->n_known++ % TK_MAX_KNOWN_FACTS] = known;
    pthread_mutex_unlock(&service->mutex);
    return known;
}

static void take_context(void *context, const tk_served_model *model, double expires_in_s)
{
    (void)expires_in_s;
    tk_offer *offer = context;
    if (!strcmp(model->stored.digest, offer->stored->digest))
        offer->context = tk_engine_describe(model->engine)->context;
}

static tk_offer offer_stored(tk_service *service, const tk_stored_model *stored)
{
    tk_known_facts known;
    if (!recall(service, stored->digest, &known)) known = learn(service, stored);
    tk_offer offer = {stored, known.facts, known.context};
    tk_service_visit_loaded(service, take_context, &offer);
    return offer;
}

static tk_offer offer_main(const tk_service *service)
{
    const tk_served_model *model = &service->main->model;
    return (tk_offer){&model->stored, model->facts, tk_engine_describe(model->engine)->context};
}

static tk_status visit_stored(tk_service *service, tk_offer_visitor *visit, void *context, tk_error *err)
{
    tk_catalog catalog;
    const tk_status status = tk_catalog_list(service->options.models_dir, &catalog, err);
    for (size_t i = 0; status == TK_OK && i < catalog.count; i++) {
        if (service->main && tk_names_match(catalog.items[i].name, service->main->model.stored.name)) continue;
        const tk_offer offer = offer_stored(service, &catalog.items[i]);
        if (tk_is_listed(offer.stored, &offer.facts)) visit(context, &offer);
    }
    tk_catalog_free(&catalog);
    return status;
}

tk_status tk_service_visit_offers(tk_service *service, const char *name, tk_offer_visitor *visit, void *context,
                                  tk_error *err)
{
    tk_stored_model stored = {0};
    if (name) TK_TRY(tk_service_find(service, name, &stored, err));
    if (stored.name || service->main) {
        const tk_offer offer = stored.name ? offer_stored(service, &stored) : offer_main(service);
        visit(context, &offer);
    }
    tk_stored_model_free(&stored);
    return !name && service->options.offers_stored ? visit_stored(service, visit, context, err) : TK_OK;
}
