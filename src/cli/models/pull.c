/* troika pull: downloads a model and prints where it is. */
#include "base/memory.h"
#include "cli/command.h"
#include "cli/options/locate.h"
#include "cli/terminal/output.h"

static tk_status print_path(const char *path, bool json, tk_error *err)
{
    if (!json) {
        TK_TRY(tk_output_text(path, err));
        return tk_output_text("\n", err);
    }
    json_error_t problem;
    json_t *result = json_pack_ex(&problem, 0, "{s:s}", "path", path);
    if (!result) return tk_fail(err, TK_INVALID, "cannot print the path %s as JSON: %s", path, problem.text);
    return tk_output_json(result, err);
}

static tk_status execute(const void *data, tk_error *err)
{
    const tk_common_settings *settings = data;
    char *path;
    TK_TRY(tk_locate_path(settings->model, true, &path, err));
    const tk_status status = print_path(path, settings->json, err);
    tk_free(path);
    return status;
}

static const tk_option_group groups[] = {{"Options", tk_common_options, 0}, {0}};
static const tk_common_settings defaults;

const tk_command tk_pull_command = {
    .name = "pull",
    .operands = "MODEL",
    .summary = "download a model and print its path",
    .details =
        "Downloads a model from Hugging Face or Ollama's registry, or brings it up to date, and prints its path.\n"
        "An interrupted download resumes. Honours HF_TOKEN, HF_ENDPOINT and TROIKA_HOME.\n",
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .execute = execute,
};
