/* Chooses a GPU, finds out what it can do, and starts it. */
#ifndef TK_VK_ADAPTER_H
#define TK_VK_ADAPTER_H

#include <stdbool.h>

#include "device/vulkan/api.h"
#include "device/vulkan/budget.h"

/* What troika uses where it can. The variable TROIKA_VULKAN_WITHOUT takes them away by name. */
enum {
    TK_VK_MATRICES = 1,
    TK_VK_INTEGER_DOT = 2,
    TK_VK_SUBGROUPS = 4,
    TK_VK_IMPORTS = 8,           /* the host's own memory */
    TK_VK_SHARES_ALL = 16,       /* memory that the CPU caches, and that both see alike */
    TK_VK_SHARES_CONSTANTS = 32, /* memory that the CPU caches */
    TK_VK_SUBNORMALS = 64,       /* shaders read subnormal halves as they are; every GPU is trusted until checked */
};

typedef struct {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    char driver[128];
    unsigned abilities;
    bool is_discrete, is_software;
    bool can_preserve_subnormals; /* a shader may ask it to, for halves */

    uint32_t queue_family, timestamp_bits;
    uint32_t subgroup_size;
    uint32_t fragment_m, fragment_n, fragment_k; /* of a cooperative matrix product */
    /* A workgroup's most rows, all powers of two: streaming weights, in a tile, and in a tall tile of cooperative
     * matrices. */
    int streamed_rows, tile_rows, tall_rows;
    size_t largest_bytes; /* of one allocation */
    size_t free_bytes;    /* in its own memory, when it was chosen */
    tk_vk_budget budget;  /* of an integrated one, likewise */
} tk_vk_adapter;

/* A discrete GPU before an integrated one, unless the variable TROIKA_GPU has part of a name. Fails as tk_driver's
 * find() does. */
tk_status tk_vk_adapter_choose(const tk_vk_api *vk, bool accepts_software, tk_vk_adapter *out, tk_error *err);

/* With one queue, and the features that its abilities need. */
tk_status tk_vk_adapter_start(const tk_vk_api *vk, const tk_vk_adapter *adapter, VkDevice *out, tk_error *err);

/* The first type among `allowed` that has all of `flags`; -1 if there is none. */
int tk_vk_memory_type(const tk_vk_adapter *adapter, uint32_t allowed, VkMemoryPropertyFlags flags);

/* Of one ability: "subgroups". */
const char *tk_vk_ability_name(unsigned ability);

#endif
