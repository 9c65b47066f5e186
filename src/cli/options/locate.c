#include "cli/options/locate.h"

#include <string.h>

#include "base/memory.h"
#include "cli/terminal/output.h"
#include "hub/hub.h"
#include "model/model.h"
#include "text/tokenizer.h"

static tk_status check_model(const tk_model_file *model_file, tk_error *err)
{
    tk_model *model;
    TK_TRY(tk_model_create(model_file, &model, err));
    tk_model_destroy(model);
    return TK_OK;
}

static tk_status check_model_and_tokenizer(const tk_model_file *preview, tk_error *err)
{
    TK_TRY(check_model(preview, err));
    tk_tokenizer *tokenizer;
    TK_TRY(tk_tokenizer_create(preview, &tokenizer, err));
    tk_tokenizer_destroy(tokenizer);
    return TK_OK;
}

tk_status tk_locate_path(const char *model, bool refresh, char **path, tk_error *err)
{
    const tk_hub_options options = {
        .refresh = refresh,
        .progress = tk_output_byte_progress(),
        .check_architecture = tk_model_check_architecture,
        .check_model = check_model_and_tokenizer,
    };
    tk_output_wait("fetching the model");
    const tk_status status = tk_hub_resolve(model, &options, path, err);
    tk_output_wait(NULL);
    return status;
}

tk_status tk_locate_model_file(const char *model, tk_model_file **out, tk_error *err)
{
    char *path;
    TK_TRY(tk_locate_path(model, false, &path, err));
    const tk_status status = tk_model_file_open(path, out, err);
    tk_free(path);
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

tk_status tk_locate_runnable(const char *model, tk_model_file **out, tk_error *err)
{
    TK_TRY(tk_locate_model_file(model, out, err));
    return check_model(*out, err);
}
