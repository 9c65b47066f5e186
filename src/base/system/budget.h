/* How much memory the system has for troika. For tests, the variable TROIKA_SYSTEM_ROOT names a folder that imitates
 * /proc and /sys. */
#ifndef TK_BUDGET_H
#define TK_BUDGET_H

#include <stddef.h>

/* What the system and the cgroup leave free now. */
size_t tk_memory_free_bytes(void);

/* How much of that is left alone, for what no budget counts and for other programs. */
size_t tk_memory_headroom(size_t free_bytes);

/* What is free and within the limits on address space, less headroom. */
size_t tk_budget_default_bytes(void);

#endif
