#include "server/ollama/store.h"

#include <string.h>

#include "file/json_value.h"
#include "hub/catalog/changes.h"
#include "server/values.h"

bool tk_ollama_may_change_store(const tk_site *site, tk_exchange *exchange)
{
    if (!site->options->offers_stored)
        tk_fault_set(&exchange->fault, 403, "one_model", NULL,
                     "this server has one model: start it with no MODEL to pull, copy and delete others");
    if (!site->access.loopback && !site->access.keys)
        tk_fault_set(&exchange->fault, 403, "key_needed", NULL,
                     "on an address other than loopback, changing the models needs a server with an --api-key");
    return !tk_faulted(&exchange->fault);
}

void tk_ollama_delete(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    const char *name = tk_site_model_name(site, body, true, exchange);
    if (!tk_ollama_may_change_store(site, exchange)) return;
    tk_stored_model removed;
    tk_error err;
    const tk_status status = tk_catalog_remove(site->options->models_dir, name ? name : "", &removed, &err);
    if (status == TK_UNSUPPORTED) tk_fault_set(&exchange->fault, 403, "not_ours", NULL, "%s", err.message);
    if (status == TK_INVALID) tk_fault_check(&exchange->fault, status, &err, "model");
    if (tk_site_check_model(&exchange->fault, status, &err)) {
        tk_service_unload(site->service, removed.name);
        tk_exchange_reply(exchange, 200, "text/plain", "", 0);
    }
    tk_stored_model_free(&removed);
}

/* Sets the preset's field to the request's, unless that is empty. */
static void replace_field(json_t *preset, const char *name, json_t *value, tk_fault *fault)
{
    if (json_string_length(value) + json_array_size(value) > 0 && json_object_set(preset, name, value) != 0)
        tk_fault_memory(fault);
}

/* As in Ollama, parameters are added to those of the source, and the rest replace its. */
static void change_preset(const tk_fields *changes, tk_preset *preset)
{
    json_t *fields = preset->fields ? json_deep_copy(preset->fields) : json_object();
    json_t *added = (json_t *)tk_field_object(changes, "parameters").object;
    json_t *parameters = json_object_get(fields, "parameters"), *license = tk_field(changes, "license");
    if (added && (json_is_object(parameters) ? json_object_update(parameters, added)
                                             : json_object_set(fields, "parameters", added)) != 0)
        tk_fault_memory(changes->fault);
    replace_field(fields, "system", tk_field_text(changes, "system"), changes->fault);
    replace_field(fields, "messages", tk_field_array(changes, "messages"), changes->fault);

    tk_buffer text = {0};
    for (size_t i = 0; i < (json_is_array(license) ? json_array_size(license) : license != NULL); i++) {
        const char *part = json_string_value(json_is_array(license) ? json_array_get(license, i) : license);
        if (!part) tk_field_refuse(changes, "license", "must be a string or a list of strings");
        tk_buffer_printf(&text, "%s%s", i ? "\n" : "", part ? part : "");
    }
    if (text.size > 0 && json_object_set_new(fields, "license", tk_text_value(&text)) != 0)
        tk_fault_memory(changes->fault);
    tk_buffer_free(&text);

    tk_error err;
    tk_preset_free(preset);
    if (json_dumpb(fields, NULL, 0, JSON_INDENT(2)) > TK_MAX_PRESET_BYTES)
        tk_fault_set(changes->fault, 400, "limit_exceeded", NULL, "the model's texts are over the limit of %d bytes",
                     TK_MAX_PRESET_BYTES);
    tk_fault_check(changes->fault, tk_preset_init(fields, preset, &err), &err, NULL);
}

/* `changes` may be NULL. */
static void copy_model(const tk_site *site, const char *source_name, const char *new_name, const tk_fields *changes,
                       tk_fault *fault)
{
    tk_ollama_name name;
    if (!tk_ollama_name_parse(new_name, &name))
        tk_fault_set(fault, 400, "invalid_value", NULL,
                     "\"%.200s\" is not a valid name: want NAME[:TAG], of letters, digits, '_', '-' and '.'", new_name);
    if (tk_faulted(fault)) return;
    tk_stored_model source;
    tk_preset preset = {0};
    tk_error err;
    tk_status status = tk_catalog_find(site->options->models_dir, source_name, &source, &err);
    if (status == TK_OK) status = tk_preset_read(&source, &preset, &err);
    if (tk_site_check_model(fault, status, &err) && changes) change_preset(changes, &preset);
    if (!tk_faulted(fault)) tk_site_check_model(fault, tk_catalog_copy(&source, &preset, &name, &err), &err);
    tk_preset_free(&preset);
    tk_stored_model_free(&source);
}

void tk_ollama_copy(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    if (!tk_ollama_may_change_store(site, exchange)) return;
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    const char *source = tk_field_needed_word(&fields, "source");
    copy_model(site, source, tk_field_needed_word(&fields, "destination"), NULL, fields.fault);
    if (!tk_faulted(fields.fault)) tk_exchange_reply(exchange, 200, "text/plain", "", 0);
}

void tk_ollama_create(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    static const tk_unsupported unsupported[] = {
        {"files", NULL}, {"adapters", NULL}, {"quantize", NULL}, {"template", NULL}, {"modelfile", NULL}, {0},
    };
    if (!tk_ollama_may_change_store(site, exchange)) return;
    const tk_fields fields = {.object = body, .fault = &exchange->fault};
    const char *name = tk_site_model_name(site, body, true, exchange);
    tk_fields_refuse_unsupported(&fields, unsupported);
    copy_model(site, tk_field_needed_word(&fields, "from"), name ? name : "", &fields, fields.fault);
    static const char success[] = "{\"status\":\"success\"}\n"; /* a whole stream, too */
    if (!tk_faulted(fields.fault)) tk_exchange_reply(exchange, 200, "application/json", success, strlen(success));
}

void tk_ollama_refuse_upload(const tk_site *site, json_t *body, tk_exchange *exchange)
{
    (void)site, (void)body;
    tk_fault_set(&exchange->fault, 501, "not_implemented", NULL,
                 "troika neither pushes models nor takes uploads: put a file in the server's --models-dir");
}
