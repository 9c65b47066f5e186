/* troika xdna index: writes the manifest of a user's copy of the Ryzen AI kernels. */
#include "base/memory.h"
#include "cli/command.h"
#include "cli/terminal/output.h"
#include "device/xdna/index.h"

static tk_status print(const tk_xdna_manifest *manifest, const tk_xdna_refused *refused, const char *path, bool json,
                       tk_error *err)
{
    int n_shapes = 0;
    for (size_t i = 0; i < manifest->count; i++) n_shapes += manifest->kernels[i].m == TK_XDNA_M_STEP;
    if (refused->count)
        tk_output_note("note: %d file%s left out; the first: %s", refused->count, refused->count == 1 ? " is" : "s are",
                       refused->first.message);
    if (json)
        return tk_output_json(json_pack("{s:o?, s:i, s:i, s:i}", "path", json_string(path), "kernels",
                                        (int)manifest->count, "shapes", n_shapes, "refused", refused->count),
                              err);
    tk_buffer text = {0};
    tk_buffer_printf(&text, "Kernels: %zu\nShapes of matrix: %d\nWritten to %s\n", manifest->count, n_shapes, path);
    return tk_output_buffer(&text, err);
}

static tk_status prepare(void *data, tk_error *err)
{
    const tk_common_settings *settings = data;
    return settings->model && *settings->model ? TK_OK : tk_fail(err, TK_INVALID, "xdna index needs a FOLDER");
}

static tk_status execute(const void *data, tk_error *err)
{
    const tk_common_settings *settings = data;
    char *path;
    TK_TRY(tk_xdna_manifest_path(&path, err));
    tk_xdna_manifest manifest = {0};
    tk_xdna_refused refused;
    tk_output_wait("checking the kernels");
    tk_status status = tk_xdna_index(settings->model, &manifest, &refused, err);
    if (status == TK_OK) status = tk_xdna_manifest_write(&manifest, path, err);
    if (status == TK_OK) status = print(&manifest, &refused, path, settings->json, err);
    tk_xdna_manifest_free(&manifest);
    tk_free(path);
    return status;
}

static const tk_option options[] = {
    {"--json", NULL, tk_option_flag, offsetof(tk_common_settings, json), .help = "print the result as JSON"},
    {0},
};
static const tk_option_group groups[] = {{"Options", options, 0}, {0}};
static const tk_common_settings defaults;

const tk_command tk_xdna_index_command = {
    .name = "xdna index",
    .operands = "FOLDER",
    .summary = "list the kernels for a Ryzen AI NPU",
    .details = "Checks the 4-bit kernels in FOLDER, a copy of https://github.com/UIUC-ChenLab/heteroMosaic, and lists\n"
               "them in a manifest, which lets later commands use the NPU. The files stay where they are.\n"
               "The manifest is xdna/manifest.json in TROIKA_HOME, or the file that TROIKA_XDNA_MANIFEST names.\n",
    .takes_files = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
