/* A watchdog on resident memory and processor time. Address-space limits would not do: sanitizers and KV caches reserve
 * far more than they touch. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "support/test.h"

enum { CAP_MIB = 1024, CAP_S = 20, POLL_US = 10000 };

static pthread_t watchdog;
static atomic_bool watching;

static long resident_mib(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(line, sizeof line, file)) abort();
    fclose(file);
    return strtol(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE) >> 20;
}

static void *watch(void *unused)
{
    const long start_mib = resident_mib();
    const clock_t start = clock();
    for (; atomic_load(&watching); usleep(POLL_US)) {
        const long grown_mib = resident_mib() - start_mib, spent_s = (clock() - start) / CLOCKS_PER_SEC;
        if (grown_mib < CAP_MIB && spent_s < CAP_S) continue;
        fprintf(stderr, "past the cap: %ld MiB of %d, %ld s of %d\n", grown_mib, CAP_MIB, spent_s, CAP_S);
        abort();
    }
    return unused;
}

int cap_resources(void **state)
{
    (void)state;
    atomic_store(&watching, true);
    return pthread_create(&watchdog, NULL, watch, NULL);
}

int uncap_resources(void **state)
{
    (void)state;
    atomic_store(&watching, false);
    return pthread_join(watchdog, NULL);
}
