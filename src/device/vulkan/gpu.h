/* A started GPU, and buffers in its memory. Shaders reach every buffer by its address. */
#ifndef TK_VK_GPU_H
#define TK_VK_GPU_H

#include <stdatomic.h>

#include "device/vulkan/adapter.h"

typedef struct {
    tk_vk_api vk;
    tk_vk_adapter adapter;
    VkDevice device;
    VkQueue queue;
    atomic_int patience_s; /* for each wait, without end at first; lowering it shortens the one in progress too */
    bool is_stuck;         /* work has neither ended nor failed, so nothing that it may use is released any more */
} tk_vk_gpu;

/* Closing is safe after a failure. */
tk_status tk_vk_gpu_open(tk_vk_gpu *gpu, bool accepts_software, tk_error *err);
void tk_vk_gpu_close(tk_vk_gpu *gpu);

typedef enum {
    TK_VK_LOCAL,    /* the fastest for the GPU; not mapped */
    TK_VK_STAGING,  /* coherent, and cached if it can be */
    TK_VK_SHARED,   /* coherent and cached */
    TK_VK_CONSTANT, /* cached; the GPU sees what was written before tk_vk_buffer_flush() */
    TK_VK_IMPORTED, /* as TK_VK_SHARED, but mapped by the host itself, in huge pages */
} tk_vk_memory_kind;

/* A position in a buffer. */
typedef struct {
    VkBuffer buffer;
    size_t offset;
    uint64_t address; /* 0 for nowhere */
    uint8_t *host;    /* NULL unless mapped */
} tk_vk_place;

static inline tk_vk_place tk_vk_after(tk_vk_place place, size_t size_bytes)
{
    return (tk_vk_place){place.buffer, place.offset + size_bytes, place.address + size_bytes,
                         place.host ? place.host + size_bytes : NULL};
}

typedef struct {
    tk_vk_place start;
    size_t size_bytes;
    VkDeviceMemory memory;
    tk_vk_memory_kind kind;
} tk_vk_buffer;

/* A failure leaves {0}, which may be destroyed. */
tk_status tk_vk_buffer_create(const tk_vk_gpu *gpu, tk_vk_memory_kind kind, size_t size_bytes, tk_vk_buffer *out,
                              tk_error *err);
void tk_vk_buffer_destroy(const tk_vk_gpu *gpu, tk_vk_buffer *buffer);
tk_status tk_vk_buffer_flush(const tk_vk_gpu *gpu, const tk_vk_buffer *buffer, tk_error *err);

/* Hands out parts of buffers, since a driver allows few allocations. Start with the first three fields. */
typedef struct {
    const tk_vk_gpu *gpu;
    tk_vk_memory_kind kind;
    size_t least_bytes; /* of a buffer */
    tk_vk_buffer *buffers;
    size_t count, capacity;
    size_t current, used_bytes;
} tk_vk_arena;

tk_status tk_vk_arena_take(tk_vk_arena *arena, size_t size_bytes, tk_vk_place *out, tk_error *err);

/* Takes all parts back, and keeps buffers of up to `kept_bytes` in all for the next ones. 0 releases everything. */
void tk_vk_arena_reset(tk_vk_arena *arena, size_t kept_bytes);

#endif
