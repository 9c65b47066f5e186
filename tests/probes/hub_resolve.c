/* hub_resolve NAME: prints the path that a command other than `pull` would open, and each finished progress report. */
#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "hub/hub.h"

static bool report(void *context, const char *what, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)context;
    if (total_bytes && done_bytes == total_bytes) fprintf(stderr, "%s: %" PRIu64 " bytes\n", what, total_bytes);
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 2) return 2;
    const tk_hub_options options = {.progress = {.report = report}};
    tk_error err;
    char *path;
    if (tk_hub_resolve(argv[1], &options, &path, &err) != TK_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    puts(path);
    tk_free(path);
    return 0;
}
