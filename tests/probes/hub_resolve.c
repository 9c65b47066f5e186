/* hub_resolve [STOP_AT_BYTES] NAME: prints the path that a command other than `pull` would open, and each finished
 * progress report. Cancels once a report reaches STOP_AT_BYTES. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "hub/hub.h"

static bool report(void *context, const char *what, uint64_t done_bytes, uint64_t total_bytes)
{
    const uint64_t *stop_at_bytes = context;
    if (total_bytes && done_bytes == total_bytes) fprintf(stderr, "%s: %" PRIu64 " bytes\n", what, total_bytes);
    return done_bytes < *stop_at_bytes;
}

int main(int argc, char **argv)
{
    if (argc != 2 && argc != 3) return 2;
    uint64_t stop_at_bytes = argc == 3 ? strtoull(argv[1], NULL, 10) : UINT64_MAX;
    const tk_hub_options options = {.progress = {.report = report, .context = &stop_at_bytes}};
    tk_error err;
    char *path;
    if (tk_hub_resolve(argv[argc - 1], &options, &path, &err) != TK_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    puts(path);
    tk_free(path);
    return 0;
}
