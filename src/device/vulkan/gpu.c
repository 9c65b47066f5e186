#include "device/vulkan/gpu.h"

#include <limits.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/util.h"

enum {
    PART_ALIGNMENT = 256,
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
    COHERENT = VISIBLE | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VISIBLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

#define HOST_POINTER VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT

tk_status tk_vk_gpu_open(tk_vk_gpu *gpu, bool accepts_software, tk_error *err)
{
    *gpu = (tk_vk_gpu){.patience_s = INT_MAX};
    TK_TRY(tk_vk_api_open(&gpu->vk, err));
    TK_TRY(tk_vk_adapter_choose(&gpu->vk, accepts_software, &gpu->adapter, err));
    TK_TRY(tk_vk_adapter_start(&gpu->vk, &gpu->adapter, &gpu->device, err));
    gpu->vk.GetDeviceQueue(gpu->device, gpu->adapter.queue_family, 0, &gpu->queue);
    return TK_OK;
}

void tk_vk_gpu_close(tk_vk_gpu *gpu)
{
    if (gpu->is_stuck) return;
    if (gpu->device) gpu->vk.DestroyDevice(gpu->device, NULL);
    tk_vk_api_close(&gpu->vk);
}

static int memory_type_for(const tk_vk_gpu *gpu, tk_vk_memory_kind kind, uint32_t allowed)
{
    static const struct {
        VkMemoryPropertyFlags best, least;
    } flags[] = {
        [TK_VK_LOCAL] = {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}, [TK_VK_STAGING] = {COHERENT | CACHED, COHERENT},
        [TK_VK_SHARED] = {COHERENT | CACHED, COHERENT | CACHED},  [TK_VK_CONSTANT] = {CACHED, CACHED},
        [TK_VK_IMPORTED] = {COHERENT | CACHED, COHERENT},
    };
    const int best = tk_vk_memory_type(&gpu->adapter, allowed, flags[kind].best);
    return best >= 0 ? best : tk_vk_memory_type(&gpu->adapter, allowed, flags[kind].least);
}

static uint32_t importable_types(const tk_vk_gpu *gpu, const void *memory)
{
    const PFN_vkGetMemoryHostPointerPropertiesEXT ask =
        (PFN_vkGetMemoryHostPointerPropertiesEXT)gpu->vk.GetInstanceProcAddr(gpu->vk.instance,
                                                                             "vkGetMemoryHostPointerPropertiesEXT");
    VkMemoryHostPointerPropertiesEXT answer = {.sType = VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    return ask && ask(gpu->device, HOST_POINTER, memory, &answer) == VK_SUCCESS ? answer.memoryTypeBits : 0;
}

static VkResult allocate(const tk_vk_gpu *gpu, tk_vk_buffer *buffer)
{
    VkMemoryRequirements needs;
    gpu->vk.GetBufferMemoryRequirements(gpu->device, buffer->start.buffer, &needs);
    VkImportMemoryHostPointerInfoEXT import = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT,
                                               .handleType = HOST_POINTER};
    VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    if (buffer->kind == TK_VK_IMPORTED) {
        import.pHostPointer = buffer->start.host = tk_map(buffer->size_bytes, true);
        if (!import.pHostPointer) return VK_ERROR_OUT_OF_HOST_MEMORY;
        needs.memoryTypeBits &= needs.size == buffer->size_bytes ? importable_types(gpu, import.pHostPointer) : 0;
        flags.pNext = &import;
    }
    const int type = memory_type_for(gpu, buffer->kind, needs.memoryTypeBits);
    if (type < 0) return VK_ERROR_FEATURE_NOT_PRESENT;
    const VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, (uint32_t)type};
    if (needs.size > gpu->adapter.memory.memoryHeaps[gpu->adapter.memory.memoryTypes[type].heapIndex].size)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    VkDeviceMemory memory;
    const VkResult result = gpu->vk.AllocateMemory(gpu->device, &info, NULL, &memory);
    if (result == VK_SUCCESS) buffer->memory = memory;
    return result;
}

static VkResult fill_buffer(const tk_vk_gpu *gpu, tk_vk_buffer *buffer)
{
    const tk_vk_api *vk = &gpu->vk;
    if (buffer->size_bytes > gpu->adapter.largest_bytes) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    const VkExternalMemoryBufferCreateInfo external = {VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
                                                       .handleTypes = HOST_POINTER};
    const bool is_external = buffer->kind == TK_VK_IMPORTED;
    const VkBufferCreateInfo info = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, is_external ? &external : NULL, .size = buffer->size_bytes,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                 VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    VkBuffer handle;
    VkResult result = vk->CreateBuffer(gpu->device, &info, NULL, &handle);
    if (result != VK_SUCCESS) return result;
    buffer->start.buffer = handle;
    if ((result = allocate(gpu, buffer)) != VK_SUCCESS) return result;
    if ((result = vk->BindBufferMemory(gpu->device, handle, buffer->memory, 0)) != VK_SUCCESS) return result;
    buffer->start.address = vk->GetBufferDeviceAddress(
        gpu->device, &(VkBufferDeviceAddressInfo){VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, NULL, handle});
    if (buffer->kind == TK_VK_LOCAL || is_external) return VK_SUCCESS;
    void *mapped = NULL;
    result = vk->MapMemory(gpu->device, buffer->memory, 0, VK_WHOLE_SIZE, 0, &mapped);
    buffer->start.host = mapped;
    return result;
}

tk_status tk_vk_buffer_create(const tk_vk_gpu *gpu, tk_vk_memory_kind kind, size_t size_bytes, tk_vk_buffer *out,
                              tk_error *err)
{
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    *out = (tk_vk_buffer){.size_bytes = TK_ROUND_UP(TK_MAX(size_bytes, 1), page_bytes), .kind = kind};
    const VkResult result = fill_buffer(gpu, out);
    if (result != VK_SUCCESS) tk_vk_buffer_destroy(gpu, out);
    return tk_vk_status(result, "allocating a buffer", err);
}

void tk_vk_buffer_destroy(const tk_vk_gpu *gpu, tk_vk_buffer *buffer)
{
    if (buffer->start.buffer && !gpu->is_stuck) {
        gpu->vk.DestroyBuffer(gpu->device, buffer->start.buffer, NULL);
        gpu->vk.FreeMemory(gpu->device, buffer->memory, NULL);
        if (buffer->kind == TK_VK_IMPORTED) tk_unmap(buffer->start.host, buffer->size_bytes);
    }
    *buffer = (tk_vk_buffer){0};
}

tk_status tk_vk_buffer_flush(const tk_vk_gpu *gpu, const tk_vk_buffer *buffer, tk_error *err)
{
    const VkMappedMemoryRange range = {VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, NULL, buffer->memory, 0, VK_WHOLE_SIZE};
    return tk_vk_status(gpu->vk.FlushMappedMemoryRanges(gpu->device, 1, &range), "sharing the weights", err);
}

tk_status tk_vk_arena_take(tk_vk_arena *arena, size_t size_bytes, tk_vk_place *out, tk_error *err)
{
    *out = (tk_vk_place){0};
    while (arena->current < arena->count &&
           arena->used_bytes + size_bytes > arena->buffers[arena->current].size_bytes) {
        arena->current++;
        arena->used_bytes = 0;
    }
    if (arena->current == arena->count) {
        if (!tk_reserve(&arena->buffers, &arena->capacity, arena->count + 1, sizeof *arena->buffers))
            return tk_fail_memory(err, "allocating a buffer");
        TK_TRY(tk_vk_buffer_create(arena->gpu, arena->kind, TK_MAX(size_bytes, arena->least_bytes),
                                   &arena->buffers[arena->count], err));
        arena->count++;
    }
    *out = tk_vk_after(arena->buffers[arena->current].start, arena->used_bytes);
    arena->used_bytes += TK_ROUND_UP(size_bytes, PART_ALIGNMENT);
    return TK_OK;
}

void tk_vk_arena_reset(tk_vk_arena *arena, size_t kept_bytes)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < arena->count; i++) {
        if (arena->buffers[i].size_bytes > kept_bytes) {
            tk_vk_buffer_destroy(arena->gpu, &arena->buffers[i]);
            continue;
        }
        kept_bytes -= arena->buffers[i].size_bytes;
        arena->buffers[n_kept++] = arena->buffers[i];
    }
    arena->count = n_kept;
    arena->current = arena->used_bytes = 0;
    if (n_kept) return;
    tk_free(arena->buffers);
    arena->buffers = NULL;
    arena->capacity = 0;
}
