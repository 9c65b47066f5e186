/* The mapper that gives the host memory which the GPU reads too. Where the GPU cannot share a block, the host gets
 * plain memory, and the GPU works on copies. That is also so past the GPU's budget, since a driver may go on giving
 * memory, and then fail a submission.
 *
 * The host's weights outlast a device that fails, so this owns the GPU and closes it with the last block. */
#ifndef TK_VK_SHARING_H
#define TK_VK_SHARING_H

#include "base/mapper.h"
#include "device/vulkan/gpu.h"

typedef struct {
    tk_mapper mapper;
    tk_vk_gpu gpu;

    /* Hears what the mapper's outdate() is told. */
    void (*outdate)(void *listener, const void *page, int first_token);
    void *listener;

    size_t shared_bytes, most_bytes;
    size_t reserved_bytes; /* of that most, which constant blocks leave for the others */
    bool is_released;
    size_t n_blocks;
    tk_vk_buffer *buffers; /* the blocks that are shared */
    size_t count, capacity;
} tk_vk_sharing;

tk_status tk_vk_sharing_create(bool accepts_software, tk_vk_sharing **out, tk_error *err);
void tk_vk_sharing_release(tk_vk_sharing *sharing);

/* Where the GPU sees this memory; nowhere if it is not shared. */
tk_vk_place tk_vk_sharing_find(const tk_vk_sharing *sharing, const void *memory);

/* Once a constant block is filled. */
tk_status tk_vk_sharing_publish(const tk_vk_sharing *sharing, const void *block, tk_error *err);

#endif
