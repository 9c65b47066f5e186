/* A Vulkan loader that passes calls on to the real one, but makes a software driver look like other GPUs, or fail.
 *
 *   STAND_IN_GPU=integrated or discrete
 *   STAND_IN_FREE=BYTES       how much of its own memory is free
 *   STAND_IN_FAULT=old        the driver has Vulkan 1.1
 *                  memory:N   the Nth allocation and all later ones fail
 *                  lost:N     the device is lost at the Nth submission
 *                  slow:N     the wait for the Nth submission takes five seconds more
 *                  hang:N     every wait from the Nth submission on times out, a thousand times too soon
 *                  subgroups  shaders that use subgroups do nothing
 *                  all        no shader does anything
 *   STAND_IN_COUNTS=FILE      gets the numbers of submissions and allocations, when a device is destroyed */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

#define EACH_CHANGED(X)                   \
    X(GetPhysicalDeviceProperties)        \
    X(GetPhysicalDeviceMemoryProperties2) \
    X(EnumerateDeviceExtensionProperties) \
    X(AllocateMemory)                     \
    X(QueueSubmit)                        \
    X(WaitSemaphores)                     \
    X(CreateComputePipelines)             \
    X(CmdBindPipeline)                    \
    X(CmdDispatch)                        \
    X(DestroyDevice)

static struct {
#define X(name) PFN_vk##name name;
    EACH_CHANGED(X)
#undef X
} real;

static long n_submissions, n_allocations;
static VkPipeline broken[256];
static size_t n_broken;
static bool is_broken_bound;

static bool is_set(const char *variable, const char *value)
{
    return getenv(variable) && strcmp(getenv(variable), value) == 0;
}

static bool is_due(const char *fault, long count)
{
    const char *text = getenv("STAND_IN_FAULT");
    return text && strncmp(text, fault, strlen(fault)) == 0 && count >= strtol(text + strlen(fault), NULL, 10);
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice gpu, VkPhysicalDeviceProperties *out)
{
    real.GetPhysicalDeviceProperties(gpu, out);
    if (is_set("STAND_IN_GPU", "discrete")) out->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    if (is_set("STAND_IN_GPU", "integrated")) out->deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    if (is_set("STAND_IN_FAULT", "old")) out->apiVersion = VK_API_VERSION_1_1;
}

/* With STAND_IN_FREE, the list ends with the extension that tells it. */
static VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice gpu, const char *layer, uint32_t *count,
                                                   VkExtensionProperties *out)
{
    const VkResult result = real.EnumerateDeviceExtensionProperties(gpu, layer, count, out);
    if (!getenv("STAND_IN_FREE")) return result;
    if (out) out[*count] = (VkExtensionProperties){VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1};
    ++*count;
    return result;
}

static void GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice gpu, VkPhysicalDeviceMemoryProperties2 *out)
{
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget = out->pNext;
    if (getenv("STAND_IN_FREE")) {
        budget->heapBudget[0] = strtoull(getenv("STAND_IN_FREE"), NULL, 10);
        out->pNext = NULL;
    }
    real.GetPhysicalDeviceMemoryProperties2(gpu, out);
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *callbacks, VkDeviceMemory *out)
{
    if (is_due("memory:", ++n_allocations)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return real.AllocateMemory(device, info, callbacks, out);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence)
{
    if (is_due("lost:", ++n_submissions)) return VK_ERROR_DEVICE_LOST;
    return real.QueueSubmit(queue, count, submissions, fence);
}

static VkResult WaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout_ns)
{
    static int ticks_left = 50; /* as the executor counts, so that suspending the process shortens neither */
    if (is_due("hang:", n_submissions)) {
        usleep((useconds_t)(timeout_ns / 1000 / 1000));
        return VK_TIMEOUT;
    }
    for (; ticks_left && is_due("slow:", n_submissions); ticks_left--) usleep(100000);
    return real.WaitSemaphores(device, info, timeout_ns);
}

static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *info, const VkAllocationCallbacks *callbacks,
                                       VkPipeline *out)
{
    const VkResult result = real.CreateComputePipelines(device, cache, count, info, callbacks, out);
    const bool breaks = is_set("STAND_IN_FAULT", "all") || (is_set("STAND_IN_FAULT", "subgroups") && info->stage.flags);
    if (result == VK_SUCCESS && breaks && n_broken < sizeof broken / sizeof *broken) broken[n_broken++] = *out;
    return result;
}

static void CmdBindPipeline(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline)
{
    is_broken_bound = false;
    for (size_t i = 0; i < n_broken; i++) is_broken_bound |= broken[i] == pipeline;
    real.CmdBindPipeline(commands, point, pipeline);
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z)
{
    if (!is_broken_bound) real.CmdDispatch(commands, x, y, z);
}

static void DestroyDevice(VkDevice device, const VkAllocationCallbacks *callbacks)
{
    FILE *file = getenv("STAND_IN_COUNTS") ? fopen(getenv("STAND_IN_COUNTS"), "w") : NULL;
    if (file) {
        fprintf(file, "%ld %ld\n", n_submissions, n_allocations);
        fclose(file);
    }
    real.DestroyDevice(device, callbacks);
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name);

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name)
{
    PFN_vkGetInstanceProcAddr find;
    void *entry = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
    memcpy(&find, &entry, sizeof entry);
    const PFN_vkVoidFunction found = find(instance, name);
#define X(changed)                             \
    if (strcmp(name, "vk" #changed) == 0) {    \
        real.changed = (PFN_vk##changed)found; \
        return (PFN_vkVoidFunction)(changed);  \
    }
    EACH_CHANGED(X)
#undef X
    return found;
}
