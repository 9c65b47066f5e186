/* The Vulkan loader, opened at run time, and an instance of it. */
#ifndef TK_VK_API_H
#define TK_VK_API_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "base/error.h"

/* Each is in the core of Vulkan 1.2. */
#define TK_VK_EACH_FUNCTION(X)                \
    X(DestroyInstance)                        \
    X(EnumeratePhysicalDevices)               \
    X(EnumerateDeviceExtensionProperties)     \
    X(GetPhysicalDeviceProperties)            \
    X(GetPhysicalDeviceProperties2)           \
    X(GetPhysicalDeviceFeatures2)             \
    X(GetPhysicalDeviceMemoryProperties2)     \
    X(GetPhysicalDeviceQueueFamilyProperties) \
    X(CreateDevice)                           \
    X(DestroyDevice)                          \
    X(GetDeviceQueue)                         \
    X(CreateBuffer)                           \
    X(DestroyBuffer)                          \
    X(GetBufferMemoryRequirements)            \
    X(GetBufferDeviceAddress)                 \
    X(AllocateMemory)                         \
    X(FreeMemory)                             \
    X(BindBufferMemory)                       \
    X(MapMemory)                              \
    X(FlushMappedMemoryRanges)                \
    X(CreateShaderModule)                     \
    X(DestroyShaderModule)                    \
    X(CreatePipelineLayout)                   \
    X(DestroyPipelineLayout)                  \
    X(CreatePipelineCache)                    \
    X(DestroyPipelineCache)                   \
    X(GetPipelineCacheData)                   \
    X(CreateComputePipelines)                 \
    X(DestroyPipeline)                        \
    X(CreateCommandPool)                      \
    X(DestroyCommandPool)                     \
    X(AllocateCommandBuffers)                 \
    X(BeginCommandBuffer)                     \
    X(EndCommandBuffer)                       \
    X(ResetCommandBuffer)                     \
    X(CreateSemaphore)                        \
    X(DestroySemaphore)                       \
    X(WaitSemaphores)                         \
    X(QueueSubmit)                            \
    X(CreateQueryPool)                        \
    X(DestroyQueryPool)                       \
    X(GetQueryPoolResults)                    \
    X(CmdBindPipeline)                        \
    X(CmdPushConstants)                       \
    X(CmdDispatch)                            \
    X(CmdPipelineBarrier)                     \
    X(CmdCopyBuffer)                          \
    X(CmdResetQueryPool)                      \
    X(CmdWriteTimestamp)

typedef struct {
    VkInstance instance;
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
#define X(name) PFN_vk##name name;
    TK_VK_EACH_FUNCTION(X)
#undef X
} tk_vk_api;

/* TK_NOT_FOUND without a loader or a driver. Closing is safe after a failure, and on {0}. */
tk_status tk_vk_api_open(tk_vk_api *vk, tk_error *err);
void tk_vk_api_close(tk_vk_api *vk);

/* TK_OK for VK_SUCCESS. */
tk_status tk_vk_status(VkResult result, const char *doing_what, tk_error *err);

#endif
