#include "server/openai/models.h"

#include <string.h>

#include "server/values.h"

static void add_offer(void *context, const tk_offer *offer)
{
    json_t **models = context;
    const tk_stored_model *stored = offer->stored;
    /* clang-format off */
    json_t *model = json_pack("{s:s, s:s, s:I, s:s, s:{s:i, s:i, s:i, s:I, s:b, s:b}, s:s, s:s, s:o, s:s, s:i}",
                              "id", stored->name,
                              "object", "model",
                              "created", (json_int_t)stored->modified_s,
                              "owned_by", "troika",
                              "meta", "n_vocab", offer->facts.n_vocab,
                                      "n_ctx", offer->context,
                                      "n_ctx_train", offer->facts.trained_context,
                                      "size", (json_int_t)stored->size_bytes,
                                      "generates", offer->facts.generates,
                                      "vision", offer->facts.sees,
                              "type", "model",
                              "display_name", stored->name,
                              "created_at", tk_time_value(stored->modified_s),
                              "lifecycle", "active",
                              "max_input_tokens", offer->context);
    /* clang-format on */
    *models = tk_with_item(*models, model);
}

static json_t *find_models(const tk_site *site, const char *name, tk_fault *fault)
{
    json_t *models = json_array();
    tk_error err;
    tk_site_check_model(fault, tk_service_visit_offers(site->service, name, add_offer, &models, &err), &err);
    return models;
}

void tk_openai_list_models(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)body;
    json_t *models = find_models(site, NULL, &exchange->fault);
    json_t *first = json_object_get(json_array_get(models, 0), "id");
    json_t *last = json_object_get(json_array_get(models, json_array_size(models) - 1), "id");
    tk_exchange_reply_json(exchange, json_pack("{s:s, s:o, s:b, s:O?, s:O?}", "object", "list", "data", models,
                                               "has_more", false, "first_id", first, "last_id", last));
}

void tk_openai_describe_model(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)body;
    json_t *models = find_models(site, exchange->path + strlen(TK_MODEL_PATH), &exchange->fault);
    tk_exchange_reply_json(exchange, json_incref(json_array_get(models, 0)));
    json_decref(models);
}
