#include "cli/options/locate.h"

#include "base/memory.h"
#include "cli/terminal/output.h"
#include "hub/hub.h"
#include "model/model.h"

tk_status tk_locate_path(const char *model, bool refresh, char **path, tk_error *err)
{
    const tk_hub_options options = {
        .refresh = refresh,
        .progress = tk_output_byte_progress(),
        .check_architecture = tk_model_check_architecture,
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

tk_status tk_locate_runnable(const char *model, tk_model_file **out, tk_error *err)
{
    tk_model *checked;
    TK_TRY(tk_locate_model_file(model, out, err));
    TK_TRY(tk_model_create(*out, &checked, err));
    tk_model_destroy(checked);
    return TK_OK;
}
