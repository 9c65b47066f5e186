/* troika xdna fetch: downloads the kernel of the Ryzen AI NPU. */
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "cli/command.h"
#include "cli/terminal/output.h"
#include "cli/terminal/result.h"
#include "device/xdna/kernel_file.h"
#include "file/store/write.h"
#include "hub/pull/http.h"

typedef struct {
    tk_common_settings common;
    const char *url, *sha256;
} fetch_settings;

#define FIELD(name) offsetof(fetch_settings, name)

static const tk_option options[] = {
    {"--url", "URL", tk_option_text, FIELD(url), .help = "download it from here instead"},
    {"--sha256", "HASH", tk_option_text, FIELD(sha256), .help = "accept the file that has this hash instead"},
    {"--json", NULL, tk_option_flag, FIELD(common.json), .help = "print the result as JSON"},
    {0},
};

static tk_status prepare(void *data, tk_error *err)
{
    fetch_settings *settings = data;
    if (!settings->url) settings->url = TK_XDNA_KERNEL_URL;
    if (!settings->sha256) settings->sha256 = TK_XDNA_KERNEL_SHA256;
    if (strspn(settings->sha256, "0123456789abcdefABCDEF") != TK_XDNA_SHA256_DIGITS ||
        settings->sha256[TK_XDNA_SHA256_DIGITS])
        return tk_fail(err, TK_INVALID, "--sha256 needs %d hexadecimal digits", TK_XDNA_SHA256_DIGITS);
    if (strncasecmp(settings->url, "https://", 8) != 0 && strncasecmp(settings->url, "http://", 7) != 0)
        return tk_fail(err, TK_INVALID,
                       "--url needs an address that starts with https:// or http://; TROIKA_XDNA_KERNEL names a file");
    return TK_OK;
}

static tk_status download(const fetch_settings *settings, tk_xdna_kernel *kernel, tk_error *err)
{
    tk_output_wait("downloading the kernel");
    tk_status status = tk_http_get_public_file(settings->url, TK_XDNA_KERNEL_MOST_BYTES, &kernel->file, err);
    if (status != TK_OK) return tk_fail_within(err, status, "cannot download the kernel");
    status = tk_xdna_kernel_parse(kernel, err);
    if (status != TK_OK) return tk_fail_within(err, status, "the download was discarded");
    if (strcasecmp(kernel->sha256, settings->sha256) == 0) return TK_OK;
    return tk_fail(
        err, TK_INVALID,
        "the download was discarded: its SHA-256 is %s, and should be %s. If you trust its source, accept it "
        "with --sha256, and the NPU's self-test will judge it",
        kernel->sha256, settings->sha256);
}

static tk_status print(const char *path, const tk_xdna_kernel *kernel, bool json, tk_error *err)
{
    if (json) return tk_output_json(json_pack("{s:o, s:s}", "path", tk_json_line(path), "sha256", kernel->sha256), err);
    TK_TRY(tk_output_text(path, err));
    return tk_output_text("\n", err);
}

static tk_status execute(const void *data, tk_error *err)
{
    const fetch_settings *settings = data;
    char *path;
    TK_TRY(tk_xdna_kernel_stored_path(&path, err));
    tk_xdna_kernel kernel = {0};
    tk_status status = download(settings, &kernel, err);
    if (status == TK_OK) status = tk_store_write(path, kernel.file.data, kernel.file.size, err);
    if (status == TK_OK) status = print(path, &kernel, settings->common.json, err);
    tk_xdna_kernel_free(&kernel);
    tk_free(path);
    return status;
}

static const tk_option_group groups[] = {{"Options", options, 0}, {0}};
static const fetch_settings defaults;

const tk_command tk_xdna_fetch_command = {
    .name = "xdna fetch",
    .operands = "",
    .summary = "download the kernel for a Ryzen AI NPU",
    .details =
        "Downloads the NPU's kernel from https://github.com/Cyronius/ggml-xdna, checks its SHA-256, stores it in\n"
        "TROIKA_HOME and prints its path. Later commands then use the NPU. The file has about 200 KB, and is\n"
        "under the Apache License 2.0 with LLVM exceptions. TROIKA_XDNA_KERNEL names a file to use instead.\n",
    .takes_files = true,
    .groups = groups,
    .defaults = &defaults,
    .settings_bytes = sizeof defaults,
    .prepare = prepare,
    .execute = execute,
};
