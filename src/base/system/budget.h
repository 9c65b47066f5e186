/* How much memory the system has for troika. For tests, the variable TROIKA_SYSTEM_ROOT names a folder that imitates
 * /proc and /sys. */
#ifndef TK_BUDGET_H
#define TK_BUDGET_H

#include <stddef.h>

/* What the limits of this process still let it map; SIZE_MAX if it has none. */
size_t tk_address_space_left_bytes(void);

/* What the system, the cgroup and those limits leave free now. */
size_t tk_memory_free_bytes(void);

/* How much of that is left alone, for what no budget counts and for other programs. */
size_t tk_memory_headroom(size_t free_bytes);

/* What is free, less headroom. */
size_t tk_budget_default_bytes(void);

#endif
