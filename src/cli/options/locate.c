#include "cli/options/locate.h"

#include <string.h>

#include "base/memory.h"
#include "cli/terminal/output.h"
#include "service/downloads.h"
#include "service/facts.h"

tk_status tk_locate_path(const char *model, bool refresh, char **path, tk_error *err)
{
    tk_hub_options options = tk_runnable_hub_options(tk_output_byte_progress());
    options.refresh = refresh;
    tk_output_wait("fetching the model");
    const tk_status status = tk_hub_resolve(model, &options, path, err);
    tk_output_wait(NULL);
    return status;
}

tk_status tk_locate_stored(const char *model, const char *name, tk_stored_model *out, tk_error *err)
{
    *out = (tk_stored_model){0};
    char *path;
    TK_TRY(tk_locate_path(model, false, &path, err));
    tk_status status = strcmp(path, model) != 0 ? tk_catalog_find(NULL, model, out, err) : TK_NOT_FOUND;
    if (status == TK_OK && !strcmp(out->path, path)) {
        tk_free(out->name);
        if (!(out->name = tk_strdup(name))) status = tk_fail_memory(err, "finding the model");
    } else if (status != TK_NO_MEMORY) {
        tk_stored_model_free(out);
        status = tk_stored_model_at(name, path, out, err);
    }
    tk_free(path);
    return status;
}

tk_status tk_locate_with_preset(const char *model, tk_model_file **out, tk_preset *preset, tk_error *err)
{
    tk_stored_model stored;
    *preset = (tk_preset){0};
    tk_status status = tk_locate_stored(model, model, &stored, err);
    if (status == TK_OK && (status = tk_preset_read(&stored, preset, err)) != TK_OK)
        tk_fail_within(err, status, "%s", model);
    if (status == TK_OK) status = tk_model_file_open(stored.path, out, err);
    tk_stored_model_free(&stored);
    return status;
}

tk_status tk_locate_model_file(const char *model, tk_model_file **out, tk_error *err)
{
    tk_preset preset; /* read for its checks: the weights alone are not the model if it has an adapter */
    const tk_status status = tk_locate_with_preset(model, out, &preset, err);
    tk_preset_free(&preset);
    return status;
}

tk_status tk_locate_runnable(const char *model, tk_model_file **out, tk_error *err)
{
    TK_TRY(tk_locate_model_file(model, out, err));
    tk_model_facts facts;
    return tk_model_facts_read(*out, &facts, err);
}
