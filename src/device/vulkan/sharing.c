#include "device/vulkan/sharing.h"

#include <string.h>

#include "base/util.h"

/* Small enough that a heap which cannot hold all the weights still takes most of what it could. */
#define BLOCK_BYTES (512 * TK_MIB)
enum { LEAST_BLOCKS = 16 };

static void *map_shared(tk_vk_sharing *sharing, tk_vk_memory_kind kind, size_t size_bytes)
{
    tk_error unused;
    if (!tk_reserve(&sharing->buffers, &sharing->capacity, sharing->count + 1, sizeof *sharing->buffers) ||
        tk_vk_buffer_create(&sharing->gpu, kind, size_bytes, &sharing->buffers[sharing->count], &unused) != TK_OK)
        return NULL;
    sharing->shared_bytes += sharing->buffers[sharing->count].size_bytes;
    uint8_t *memory = sharing->buffers[sharing->count++].start.host;
    return kind == TK_VK_IMPORTED ? memory : memset(memory, 0, size_bytes);
}

static void *map(tk_mapper *mapper, size_t size_bytes, bool is_constant)
{
    tk_vk_sharing *sharing = (tk_vk_sharing *)mapper;
    const size_t needed_bytes = sharing->shared_bytes + size_bytes + (is_constant ? sharing->reserved_bytes : 0);
    const bool is_wanted = !sharing->is_released && !sharing->gpu.is_stuck && needed_bytes <= sharing->most_bytes;
    const unsigned abilities = is_wanted ? sharing->gpu.adapter.abilities : 0;
    void *memory = abilities & TK_VK_IMPORTS ? map_shared(sharing, TK_VK_IMPORTED, size_bytes) : NULL;
    if (!memory && abilities & (is_constant ? TK_VK_SHARES_CONSTANTS : TK_VK_SHARES_ALL))
        memory = map_shared(sharing, is_constant ? TK_VK_CONSTANT : TK_VK_SHARED, size_bytes);
    if (!memory) memory = tk_map(size_bytes, true);
    sharing->n_blocks += memory != NULL;
    return memory;
}

static void close_if_unused(tk_vk_sharing *sharing)
{
    if (!sharing->is_released || sharing->n_blocks) return;
    tk_vk_gpu_close(&sharing->gpu);
    tk_free(sharing->buffers);
    tk_free(sharing);
}

static void unmap(tk_mapper *mapper, void *memory, size_t size_bytes)
{
    tk_vk_sharing *sharing = (tk_vk_sharing *)mapper;
    size_t i = 0;
    while (i < sharing->count && sharing->buffers[i].start.host != memory) i++;
    if (i < sharing->count) {
        sharing->shared_bytes -= sharing->buffers[i].size_bytes;
        tk_vk_buffer_destroy(&sharing->gpu, &sharing->buffers[i]);
        sharing->buffers[i] = sharing->buffers[--sharing->count];
    } else {
        tk_unmap(memory, size_bytes);
    }
    sharing->n_blocks--;
    close_if_unused(sharing);
}

static void outdate(tk_mapper *mapper, const void *page, int first_token)
{
    const tk_vk_sharing *sharing = (tk_vk_sharing *)mapper;
    if (sharing->listener) sharing->outdate(sharing->listener, page, first_token);
}

tk_status tk_vk_sharing_create(bool accepts_software, tk_vk_sharing **out, tk_error *err)
{
    *out = NULL;
    tk_vk_sharing *sharing = tk_calloc(1, sizeof *sharing);
    if (!sharing) return tk_fail_memory(err, "starting the GPU");
    const tk_status status = tk_vk_gpu_open(&sharing->gpu, accepts_software, err);
    sharing->most_bytes = (size_t)(TK_VK_USABLE_SHARE * (double)sharing->gpu.adapter.budget.free_bytes);
    sharing->mapper = (tk_mapper){TK_MIN(BLOCK_BYTES, sharing->most_bytes / LEAST_BLOCKS), map, unmap, outdate};
    if (status == TK_OK)
        *out = sharing;
    else
        tk_vk_sharing_release(sharing);
    return status;
}

void tk_vk_sharing_release(tk_vk_sharing *sharing)
{
    if (!sharing) return;
    sharing->is_released = true;
    close_if_unused(sharing);
}

tk_vk_place tk_vk_sharing_find(const tk_vk_sharing *sharing, const void *memory)
{
    for (size_t i = 0; i < sharing->count; i++) {
        const size_t offset = (uintptr_t)memory - (uintptr_t)sharing->buffers[i].start.host;
        if (offset < sharing->buffers[i].size_bytes) return tk_vk_after(sharing->buffers[i].start, offset);
    }
    return (tk_vk_place){0};
}

tk_status tk_vk_sharing_publish(const tk_vk_sharing *sharing, const void *block, tk_error *err)
{
    for (size_t i = 0; i < sharing->count; i++)
        if (sharing->buffers[i].start.host == block && sharing->buffers[i].kind == TK_VK_CONSTANT)
            TK_TRY(tk_vk_buffer_flush(&sharing->gpu, &sharing->buffers[i], err));
    return TK_OK;
}
