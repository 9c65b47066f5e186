/* How much of the system's memory an integrated GPU may use. */
#ifndef TK_VK_BUDGET_H
#define TK_VK_BUDGET_H

#include <stdbool.h>
#include <stddef.h>

#define TK_VK_USABLE_SHARE 0.9 /* of a GPU's free memory; the driver and the desktop need some more */

typedef struct {
    size_t free_bytes;
    bool is_set_by_gtt; /* by amdgpu's limit, which the user can raise */
} tk_vk_budget;

/* An integrated GPU's heaps are nominal parts of one memory, so `heaps_bytes` is what all of them have free. That
 * includes the firmware's carve-out, which the CPU does not cache. So where `device_folder` is amdgpu's in sysfs, what
 * is left of its GTT counts too. */
tk_vk_budget tk_vk_budget_find(size_t heaps_bytes, const char *device_folder);

#define TK_VK_GTT_ADVICE "the kernel parameter ttm.pages_limit, in pages of 4 KiB, raises that"

#endif
