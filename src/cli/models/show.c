/* troika show: what a stored model is, without loading it. */
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/models/table.h"
#include "cli/options/models_dir.h"
#include "cli/terminal/output.h"
#include "server/ollama/models.h"
#include "server/values.h"
#include "service/defaults.h"

typedef struct {
    tk_common_settings common;
    const char *models_dir;
} show_settings;

static tk_status find(const show_settings *settings, tk_stored_model *out, tk_error *err)
{
    const char *model = settings->common.model;
    TK_TRY(tk_models_dir_check(settings->models_dir, err));
    if (access(model, F_OK) != 0) return tk_catalog_find(settings->models_dir, model, out, err);
    json_t *name = tk_repaired_value(model, strlen(model));
    const tk_status status =
        name ? tk_stored_model_at(json_string_value(name), model, out, err) : tk_fail_memory(err, "finding the model");
    json_decref(name);
    return status;
}

static json_t *describe(const tk_served_model *model)
{
    const tk_stored_model *stored = &model->stored;
    const int context = tk_preset_context(&model->preset, model->facts.trained_context);
    json_t *result = tk_ollama_describe(model, context ? context : model->facts.trained_context);
    result = tk_with(result, "name", json_string(stored->name));
    result = tk_with(result, "path", tk_repaired_value(stored->path, strlen(stored->path)));
    return tk_with(result, "size_bytes", json_integer((json_int_t)stored->size_bytes));
}

static json_t *with_row(json_t *rows, const char *title, json_t *value)
{
    return tk_with_item(rows, json_pack("[s, o]", title, value));
}

/* A row for each line of the text, with the title on the first. */
static json_t *with_lines(json_t *rows, const char *title, const char *text)
{
    for (size_t size; text && *text; text += size + (text[size] != '\0'), title = "") {
        size = strcspn(text, "\n");
        rows = with_row(rows, title, json_stringn(text, size));
    }
    return rows;
}

static json_t *table_rows(const tk_served_model *model, const json_t *result)
{
    const tk_model_facts *facts = &model->facts;
    const json_t *details = json_object_get(result, "details"), *capabilities = json_object_get(result, "capabilities");
    json_t *rows = with_row(json_array(), "name", json_string(model->stored.name));
    rows = with_row(rows, "path", json_incref(json_object_get(result, "path")));
    rows = with_row(rows, "size", tk_size_cell(model->stored.size_bytes));
    rows = with_row(rows, "architecture", json_string(facts->architecture));
    rows = with_row(rows, "weights",
                    json_sprintf("%s, mostly %s", json_string_value(json_object_get(details, "parameter_size")),
                                 facts->weight_type));
    rows = with_row(rows, "trained context", json_sprintf("%d", facts->trained_context));
    for (size_t i = 0; i < json_array_size(capabilities); i++)
        rows = with_row(rows, i ? "" : "capabilities", json_incref(json_array_get(capabilities, i)));
    rows = with_lines(rows, "parameters", json_string_value(json_object_get(result, "parameters")));
    return with_lines(rows, "system", tk_preset_text(&model->preset, "system"));
}

static tk_status print(const tk_served_model *model, bool json, tk_error *err)
{
    json_t *result = describe(model);
    if (json || !result) return tk_output_json(result, err);
    const tk_status status = tk_table_print(table_rows(model, result), err);
    json_decref(result);
    return status;
}

static tk_status execute(const void *data, tk_error *err)
{
    const show_settings *settings = data;
    tk_served_model model = {0};
    tk_status status = find(settings, &model.stored, err);
    if (status == TK_OK) status = tk_served_model_open(&model, NULL, (tk_vision_options){0}, err);
    if (status == TK_OK) status = print(&model, settings->common.json, err);
    tk_served_model_close(&model);
    return status;
}

static const tk_option options[] = {TK_MODELS_DIR_OPTION(offsetof(show_settings, models_dir)), {0}};
static const tk_option_group groups[] = {{"Options", tk_common_options, 0}, {NULL, options, 0}, {0}};
static const show_settings defaults;

const tk_command tk_show_command = {
    .name = "show",
    .operands = "MODEL",
    .summary = "describe a stored model",
    .details = "Describes a model that is on this machine, or says why it does not run. It downloads nothing.\n"
               "With --json, also prints its chat template and its licence.\n",
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .execute = execute,
};
