/* troika list: the models that `serve` would offer. */
#include <string.h>

#include "cli/command.h"
#include "cli/models/table.h"
#include "cli/options/models_dir.h"
#include "cli/terminal/output.h"
#include "server/values.h"
#include "service/facts.h"

typedef struct {
    tk_common_settings common;
    const char *models_dir;
} list_settings;

static json_t *describe(const tk_stored_model *stored, const tk_model_facts *facts)
{
    /* clang-format off */
    return json_pack("{s:s, s:I, s:o, s:s, s:o, s:b, s:s?, s:s?}",
                     "name", stored->name,
                     "size_bytes", (json_int_t)stored->size_bytes,
                     "modified_at", tk_time_value(stored->modified_s),
                     "store", tk_origin_name(stored->origin),
                     "path", tk_repaired_value(stored->path, strlen(stored->path)),
                     "runs", facts->runs,
                     "architecture", facts->runs ? facts->architecture : NULL,
                     "weight_type", facts->runs ? facts->weight_type : NULL);
    /* clang-format on */
}

static json_t *table_row(const tk_stored_model *stored, const tk_model_facts *facts)
{
    json_t *time = tk_time_value(stored->modified_s);
    json_t *row =
        json_pack("[s, o, s, s?, s, s#]", stored->name, tk_size_cell(stored->size_bytes),
                  facts->runs ? facts->architecture : "(does not run)", facts->runs ? facts->weight_type : NULL,
                  tk_origin_name(stored->origin), json_string_value(time), (int)strlen("2000-01-01"));
    json_decref(time);
    return row;
}

static tk_status execute(const void *data, tk_error *err)
{
    const list_settings *settings = data;
    const bool json = settings->common.json;
    TK_TRY(tk_models_dir_check(settings->models_dir, err));
    tk_catalog catalog;
    const tk_status status = tk_catalog_list(settings->models_dir, &catalog, err);
    json_t *rows = json ? json_array() : json_pack("[[ssssss]]", "NAME", "SIZE", "FAMILY", "TYPE", "STORE", "MODIFIED");
    for (size_t i = 0; status == TK_OK && i < catalog.count; i++) {
        const tk_stored_model *stored = &catalog.items[i];
        const tk_model_facts facts = tk_model_facts_at(stored->path);
        if (tk_is_listed(stored, &facts)) rows = tk_with_item(rows, (json ? describe : table_row)(stored, &facts));
    }
    tk_catalog_free(&catalog);
    if (status == TK_OK) return json ? tk_output_json(rows, err) : tk_table_print(rows, err);
    json_decref(rows);
    return status;
}

static const tk_option options[] = {
    TK_MODELS_DIR_OPTION(offsetof(list_settings, models_dir)),
    TK_JSON_OPTION,
    {0},
};
static const tk_option_group groups[] = {{"Options", options, 0}, {0}};
static const list_settings defaults;

const tk_command tk_list_command = {
    .name = "list",
    .operands = "",
    .summary = "list the models that are stored",
    .details = "Lists the models in troika's store, Ollama's and Hugging Face's cache, newest first.\n"
               "Any command takes these names as MODEL, and 'troika serve' offers them all.\n",
    .takes_files = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .execute = execute,
};
