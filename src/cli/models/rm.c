/* troika rm: removes a model that troika has stored. */
#include "cli/command.h"
#include "cli/terminal/output.h"
#include "hub/catalog/changes.h"

static tk_status prepare(void *data, tk_error *err)
{
    const tk_common_settings *settings = data;
    return settings->model && *settings->model ? TK_OK : tk_fail(err, TK_INVALID, "rm needs a NAME");
}

static tk_status execute(const void *data, tk_error *err)
{
    const tk_common_settings *settings = data;
    tk_stored_model removed;
    tk_status status = tk_catalog_remove(NULL, settings->model, &removed, err);
    if (status == TK_OK && settings->json)
        status = tk_output_json(json_pack("{s:s}", "name", removed.name), err);
    else if (status == TK_OK)
        tk_output_note("removed %s", removed.name);
    tk_stored_model_free(&removed);
    return status;
}

static const tk_option options[] = {TK_JSON_OPTION, {0}};
static const tk_option_group groups[] = {{"Options", options, 0}, {0}};
static const tk_common_settings defaults;

const tk_command tk_rm_command = {
    .name = "rm",
    .operands = "NAME",
    .summary = "remove a downloaded model",
    .details = "Removes a model that troika has downloaded or copied, by a name that 'troika list' shows.\n"
               "Ollama's store and Hugging Face's cache are never changed.\n",
    .takes_files = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
