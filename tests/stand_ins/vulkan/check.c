/* vulkan_check MOST_ROWS SUBJECT...: compares the GPU's shaders with the reference kernels, and prints a line for each
 * subject. A subject is a weight type, `all` for every one, or GROUPxHEAD_DIM for the other operations. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/vulkan/check.h"

static tk_status check(const tk_vk_runner_options *options, int most_rows, const char *subject, tk_error *err)
{
    double error;
    char *rest;
    const int group = (int)strtol(subject, &rest, 10);
    if (*rest == 'x') {
        TK_TRY(tk_vk_check_layer(options, (tk_vk_heads){group, (int)strtol(rest + 1, NULL, 10)}, &error, err));
        printf("%s %g\n", subject, error);
    }
    for (tk_type type = 0; type < TK_TYPE_COUNT; type++) {
        if (strcmp(subject, "all") != 0 && strcmp(subject, tk_type_describe(type).name) != 0) continue;
        TK_TRY(tk_vk_check_matmul(options, type, most_rows, &error, err));
        printf("%s %g\n", tk_type_describe(type).name, error);
    }
    return TK_OK;
}

int main(int argc, char **argv)
{
    tk_error err;
    tk_vk_runner_options options = {.kernels = &tk_kernels_ref, .allowance_bytes = SIZE_MAX, .patience_ns = UINT64_MAX};
    tk_status status = tk_vk_sharing_create(true, &options.sharing, &err);
    if (status == TK_OK) status = tk_vk_pipelines_create(&options.sharing->gpu, (tk_log){0}, &options.pipelines, &err);
    for (int i = 2; status == TK_OK && i < argc; i++)
        status = check(&options, (int)strtol(argv[1], NULL, 10), argv[i], &err);
    if (status != TK_OK) fprintf(stderr, "%s\n", err.message);
    tk_vk_pipelines_destroy(options.pipelines);
    tk_vk_sharing_release(options.sharing);
    return status != TK_OK;
}
