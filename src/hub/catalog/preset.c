#include "hub/catalog/preset.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/util.h"
#include "file/json.h"
#include "file/json_value.h"
#include "file/store/document.h"
#include "file/store/write.h"
#include "hub/catalog/sources.h"
#include "hub/ollama/manifest.h"

const tk_store_format tk_preset_format = {.kind = "preset", .version = 1};

static tk_status read_stops(tk_preset *preset, tk_error *err)
{
    const json_t *stop = json_object_get(json_object_get(preset->fields, "parameters"), "stop");
    const size_t count = json_is_array(stop) ? json_array_size(stop) : tk_value_given(stop);
    if (count > TK_MAX_PRESET_STOPS)
        return tk_fail(err, TK_LIMIT, "it has %zu stop strings; the limit is %d", count, TK_MAX_PRESET_STOPS);
    for (size_t i = 0; i < count; i++) {
        const char *text = json_string_value(json_is_array(stop) ? json_array_get(stop, i) : stop);
        if (!text) return tk_fail(err, TK_INVALID, "its parameter stop must be a list of strings");
        if (*text) preset->stops[preset->n_stops++] = text;
    }
    return TK_OK;
}

static bool are_messages(const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!json_is_string(json_object_get(message, "role")) || !json_is_string(json_object_get(message, "content")))
            return false;
    }
    return json_is_array(messages);
}

tk_status tk_preset_init(json_t *fields, tk_preset *out, tk_error *err)
{
    *out = (tk_preset){.fields = fields};
    const json_t *parameters = json_object_get(fields, "parameters"), *messages = json_object_get(fields, "messages");
    const json_t *system = json_object_get(fields, "system");
    if (tk_value_given(parameters) && !json_is_object(parameters))
        return tk_fail(err, TK_INVALID, "its parameters must be a JSON object");
    if (tk_value_given(messages) && !are_messages(messages))
        return tk_fail(err, TK_INVALID, "its messages must be a list, each with a role and a content");
    if (tk_value_given(system) && !json_is_string(system))
        return tk_fail(err, TK_INVALID, "its system text must be a string");
    return read_stops(out, err);
}

void tk_preset_free(tk_preset *preset)
{
    json_decref(preset->fields);
    tk_free(preset->tower_path);
    *preset = (tk_preset){0};
}

typedef struct {
    tk_ollama_layer_kind kind;
    const char *name;
    bool is_json;
    bool is_only_shown; /* so one that is damaged changes no answer */
} layer_field;

static tk_status read_layer(const char *store, const tk_ollama_layer *layer, const layer_field *field, json_t *fields,
                            tk_error *err)
{
    char path[PATH_MAX];
    TK_TRY(tk_ollama_blob_path(store, layer->digest, path, err));
    tk_buffer text = {0};
    json_t *value = NULL;
    tk_status status = tk_file_read(path, TK_MAX_PRESET_BYTES, &text, err);
    if (status == TK_OK && field->is_json) status = tk_json_parse(tk_buffer_text(&text), text.size, &value, err);
    if (status == TK_OK && !field->is_json && !(value = json_stringn(tk_buffer_text(&text), text.size)))
        status = tk_fail(err, TK_INVALID, "it is not UTF-8");
    tk_buffer_free(&text);
    if (status == TK_NOT_FOUND) status = TK_INVALID; /* the model itself is there */
    if (status != TK_OK) return field->is_only_shown ? TK_OK : tk_fail_within(err, status, "its %s", field->name);
    return json_object_set_new(fields, field->name, value) == 0 ? TK_OK : tk_fail_memory(err, "reading a preset");
}

static tk_status read_layers(const char *manifest_path, json_t *fields, tk_error *err)
{
    static const layer_field known[] = {
        {TK_OLLAMA_PARAMETERS, "parameters", .is_json = true}, {TK_OLLAMA_MESSAGES, "messages", .is_json = true},
        {TK_OLLAMA_SYSTEM, "system", .is_json = false},        {TK_OLLAMA_TEMPLATE, "template", .is_only_shown = true},
        {TK_OLLAMA_LICENSE, "license", .is_only_shown = true},
    };
    char store[PATH_MAX];
    tk_ollama_manifest manifest;
    TK_TRY(tk_store_of_manifest(manifest_path, store, err));
    TK_TRY(tk_ollama_manifest_read(manifest_path, &manifest, err));
    TK_TRY(tk_ollama_manifest_check(&manifest, err));
    for (size_t i = 0; i < TK_COUNT(known); i++) {
        const tk_ollama_layer *layer = tk_ollama_manifest_find(&manifest, known[i].kind);
        if (layer) TK_TRY(read_layer(store, layer, &known[i], fields, err));
    }
    return TK_OK;
}

tk_status tk_preset_read(const tk_stored_model *model, tk_preset *out, tk_error *err)
{
    *out = (tk_preset){0};
    if (model->origin == TK_ORIGIN_COPY) {
        char path[PATH_MAX];
        TK_TRY(tk_store_path(path, err, "%s/" TK_COPY_PRESET, model->record));
        TK_TRY(tk_stored_status(tk_document_read(path, &tk_preset_format, &out->fields, err)));
        json_object_del(out->fields, "format");
        json_object_del(out->fields, "version");
    } else if (model->origin == TK_ORIGIN_REGISTRY || model->origin == TK_ORIGIN_OLLAMA_STORE) {
        out->fields = json_object();
        TK_TRY(read_layers(model->record, out->fields, err));
    }
    TK_TRY(tk_preset_init(out->fields, out, err));
    if (model->projector_path && !(out->tower_path = tk_strdup(model->projector_path)))
        return tk_fail_memory(err, "reading a preset");
    return TK_OK;
}

double tk_preset_number(const tk_preset *preset, const char *name, double least, double most, double fallback)
{
    const json_t *value = json_object_get(json_object_get(preset->fields, "parameters"), name);
    const double number = json_number_value(value);
    return json_is_number(value) && number >= least && number <= most ? number : fallback;
}

const char *tk_preset_text(const tk_preset *preset, const char *field)
{
    const char *text = json_string_value(json_object_get(preset->fields, field));
    return text ? text : "";
}

bool tk_preset_starts_chats(const tk_preset *preset)
{
    return *tk_preset_text(preset, "system") || json_array_size(json_object_get(preset->fields, "messages")) > 0;
}

json_t *tk_preset_start_chat(const tk_preset *preset, const json_t *messages)
{
    const json_t *role = json_object_get(json_array_get(messages, 0), "role");
    const bool has_system = tk_value_says(role, "system") || tk_value_says(role, "developer");
    json_t *history = json_object_get(preset->fields, "messages"), *chat = json_array();
    int failed = 0;
    if (has_system)
        failed |= json_array_append(chat, json_array_get(messages, 0));
    else if (*tk_preset_text(preset, "system"))
        failed |= json_array_append_new(
            chat, json_pack("{s:s, s:s}", "role", "system", "content", tk_preset_text(preset, "system")));
    if (json_is_array(history)) failed |= json_array_extend(chat, history);
    for (size_t i = has_system; i < json_array_size(messages); i++)
        failed |= json_array_append(chat, json_array_get(messages, i));
    if (!failed) return chat;
    json_decref(chat);
    return NULL;
}
