#include "server/ollama/models.h"

#include <math.h>
#include <string.h>
#include <time.h>

#include "server/request/infill.h"
#include "server/values.h"
#include "text/schema/json_text.h"

/* Clients compare this with the releases of Ollama that brought what they need. This one brought /v1/messages. */
#define OLLAMA_VERSION "0.14.0"
#define NEVER_S 32472144000.0 /* the start of the year 2999 */

static json_t *details(const tk_model_facts *facts)
{
    const double count = (double)facts->n_parameters;
    /* clang-format off */
    return json_pack("{s:s, s:s, s:s, s:[s], s:o, s:s}",
                     "parent_model", "",
                     "format", facts->is_gguf ? "gguf" : "safetensors",
                     "family", facts->architecture,
                     "families", facts->architecture,
                     "parameter_size", count < 1e9 ? json_sprintf("%.2fM", count / 1e6) : json_sprintf("%.1fB", count / 1e9),
                     "quantization_level", facts->weight_type);
    /* clang-format on */
}

/* Clients add ":latest" to a name without a tag, and then look for that in the list. */
static json_t *listed_model(const tk_stored_model *stored, const tk_model_facts *facts, uint64_t size_bytes)
{
    const char *tag = strchr(stored->name, ':') ? "" : ":latest";
    /* clang-format off */
    return json_pack("{s:s+, s:s+, s:o, s:I, s:s, s:o}",
                     "name", stored->name, tag,
                     "model", stored->name, tag,
                     "modified_at", tk_time_value(stored->modified_s),
                     "size", (json_int_t)size_bytes,
                     "digest", stored->digest,
                     "details", details(facts));
    /* clang-format on */
}

static void add_offer(void *context, const tk_offer *offer)
{
    json_t **models = context;
    *models = tk_with_item(*models, listed_model(offer->stored, &offer->facts, offer->stored->size_bytes));
}

void tk_ollama_tags(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)body;
    json_t *models = json_array();
    tk_error err;
    tk_site_check_model(&exchange->fault, tk_service_visit_offers(site->service, NULL, add_offer, &models, &err), &err);
    tk_exchange_reply_json(exchange, json_pack("{s:o}", "models", models));
}

static void add_loaded(void *context, const tk_served_model *served, double expires_in_s)
{
    json_t **models = context;
    json_t *model = listed_model(&served->stored, &served->facts, tk_engine_committed_bytes(served->engine));
    model = tk_with(model, "expires_at", tk_time_value((int64_t)fmin((double)time(NULL) + expires_in_s, NEVER_S)));
    model = tk_with(model, "context_length", json_integer(tk_engine_describe(served->engine)->context));
    *models = tk_with_item(*models, tk_with(model, "size_vram", json_integer(0)));
}

void tk_ollama_ps(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)body;
    json_t *models = json_array();
    tk_service_visit_loaded(site->service, add_loaded, &models);
    tk_exchange_reply_json(exchange, json_pack("{s:o}", "models", models));
}

/* A line for each value, as a Modelfile has them. Agents size their history by num_ctx, so it is the real one. */
static json_t *parameter_lines(const tk_preset *preset, int context)
{
    tk_buffer text = {0};
    tk_buffer_printf(&text, "num_ctx %d", context);
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(preset->fields, "parameters"), name, value) {
        if (!strcmp(name, "num_ctx")) continue;
        for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
            tk_buffer_printf(&text, "\n%s ", name);
            tk_json_spell(&text, json_is_array(value) ? json_array_get(value, i) : value);
        }
    }
    json_t *lines = tk_text_value(&text);
    tk_buffer_free(&text);
    return lines;
}

static json_t *capabilities(const tk_served_model *served)
{
    const bool generates = served->facts.generates;
    return json_pack("[s, s*, s*, s*, s*]", generates ? "completion" : "embedding",
                     served->facts.sees ? "vision" : NULL, generates && served->chat_template ? "tools" : NULL,
                     generates && tk_can_infill(served) ? "insert" : NULL,
                     generates && tk_dialect_reasons(served->dialect) ? "thinking" : NULL);
}

json_t *tk_ollama_describe(const tk_served_model *served, int context)
{
    const tk_model_facts *facts = &served->facts;
    const json_t *preset = served->preset.fields;
    const char *source = served->chat_template ? tk_chat_template_source(served->chat_template) : "";
    /* clang-format off */
    return json_pack("{s:s, s:o, s:o, s:O*, s:O*, s:O*, s:o, s:{s:s, s:s, s:I, s+:i, s+:i, s+:i}, s:o, s:o}",
                     "modelfile", "",
                     "parameters", parameter_lines(&served->preset, context),
                     "template", tk_repaired_value(source, strlen(source)),
                     "system", json_object_get(preset, "system"),
                     "messages", json_object_get(preset, "messages"),
                     "license", json_object_get(preset, "license"),
                     "details", details(facts),
                     "model_info", "general.architecture", facts->architecture,
                                   "general.basename", served->stored.name,
                                   "general.parameter_count", (json_int_t)facts->n_parameters,
                                   facts->architecture, ".context_length", context,
                                   facts->architecture, ".block_count", facts->n_layers,
                                   facts->architecture, ".embedding_length", facts->width,
                     "capabilities", capabilities(served),
                     "modified_at", tk_time_value(served->stored.modified_s));
    /* clang-format on */
}

typedef struct {
    const tk_served_model *main_model;
    tk_exchange *exchange;
} show_request;

/* Opens the model without its weights, so that asking about one unloads no other. */
static void show_offer(void *context, const tk_offer *offer)
{
    const show_request *request = context;
    tk_served_model opened = {.stored = *offer->stored};
    const bool is_main = request->main_model && offer->stored == &request->main_model->stored;
    tk_error err = {0};
    const tk_status status =
        is_main ? TK_OK
                : tk_served_model_open(&opened, NULL, (tk_vision_options){.is_forbidden = !offer->facts.sees}, &err);
    if (tk_site_check_model(&request->exchange->fault, status, &err))
        tk_exchange_reply_json(request->exchange,
                               tk_ollama_describe(is_main ? request->main_model : &opened, offer->context));
    opened.stored = (tk_stored_model){0}; /* it was borrowed */
    tk_served_model_close(&opened);
}

void tk_ollama_show(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    const char *name = tk_site_model_name(site, body, true, exchange);
    if (tk_faulted(&exchange->fault)) return;
    show_request request = {tk_service_main_model(site->service), exchange};
    tk_error err;
    const tk_status status = tk_service_visit_offers(site->service, name ? name : "", show_offer, &request, &err);
    tk_site_check_model(&exchange->fault, status, &err);
}

void tk_ollama_version(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)site, (void)body;
    tk_exchange_reply_json(exchange, json_pack("{s:s, s:s}", "version", OLLAMA_VERSION, "troika", TK_VERSION));
}
