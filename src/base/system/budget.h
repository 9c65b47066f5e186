/* How much memory troika may take by default. */
#ifndef TK_BUDGET_H
#define TK_BUDGET_H

#include <stddef.h>

/* What the system, the cgroup and the address-space limit leave free now, less headroom. */
size_t tk_budget_default_bytes(void);

/* For tests: the same on a machine whose /proc and /sys are under `root`. */
size_t tk_budget_default_bytes_under(const char *root);

#endif
