/* Which cores to compute on. */
#ifndef TK_TOPOLOGY_H
#define TK_TOPOLOGY_H

#include <sched.h>
#include <stdbool.h>

typedef struct {
    int threads;   /* at least 1 */
    bool confined; /* the threads must be kept on `cpus`, away from slow cores */
    cpu_set_t cpus;
    char reason[96];     /* why that count, for the user: "4 big cores of 8" */
    cpu_set_t slow_cpus; /* those that confining leaves idle; none under a CPU quota, which they would use up */
} tk_cores;

/* With `threads` 0: one thread for each fast physical core in the affinity mask, within the cgroup's CPU quota.
 * Otherwise that many threads, confined to the fast cores if they fit there. Never fails. It reads files for every
 * CPU, so ask once. */
tk_cores tk_cores_choose(int threads);

/* For tests: the same for a mask that is not empty, on a machine whose /proc and /sys are under `root`. hwloc takes
 * its root only from the environment, so HWLOC_FSROOT must name the same folder. */
tk_cores tk_cores_choose_under(const char *root, const cpu_set_t *allowed, int threads);

#endif
