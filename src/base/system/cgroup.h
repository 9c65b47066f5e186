/* The limits that control groups, version 1 or 2, put on this process. A group is bound by those above it too.
 * `root` goes before every path: "" for this machine, or a folder that imitates /proc and /sys. */
#ifndef TK_CGROUP_H
#define TK_CGROUP_H

#include <stdint.h>

/* The CPUs' worth of time allowed, rounded down but at least 1. UINT64_MAX without a quota. */
uint64_t tk_cgroup_cpus(const char *root);

/* How much more memory the process may take, counting what the kernel can reclaim. UINT64_MAX without a limit. */
uint64_t tk_cgroup_free_bytes(const char *root);

#endif
