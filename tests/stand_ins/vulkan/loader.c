/* A Vulkan loader that passes calls on to the real one, but makes a software driver look like other GPUs, or fail.
 *
 *   STAND_IN_GPU=integrated or discrete
 *   STAND_IN_MAKE=alchemist, xe2, rdna2 or rdna3   what tells those apart; the last two with AMD's own driver
 *   STAND_IN_FREE=BYTES       how much memory is free. An integrated GPU gives more, and then fails to submit, as RADV
 * may STAND_IN_FAULT=old        the driver has Vulkan 1.1 memory:N   the Nth allocation and all later ones fail lost:N
 * the device is lost at the Nth submission slow:N     the wait for the Nth submission takes five seconds more hang:N
 * every wait from the Nth submission on times out, a thousand times too soon subgroups  shaders that use subgroups do
 * nothing flush      shaders read subnormal halves as zero all        no shader does anything STAND_IN_COUNTS=FILE gets
 * the numbers of submissions and allocations, when a device is destroyed */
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
    X(GetPhysicalDeviceProperties2)       \
    X(GetPhysicalDeviceMemoryProperties2) \
    X(FreeMemory)                         \
    X(CreateShaderModule)                 \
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

enum { VENDOR_AMD = 0x1002, VENDOR_INTEL = 0x8086 };

long stand_in_submissions;
static long n_allocations;
static struct {
    VkDeviceMemory memory;
    size_t size_bytes;
} held[256];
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
    if (getenv("STAND_IN_MAKE")) out->vendorID = strstr(getenv("STAND_IN_MAKE"), "rdna") ? VENDOR_AMD : VENDOR_INTEL;
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice gpu, VkPhysicalDeviceProperties2 *out)
{
    real.GetPhysicalDeviceProperties2(gpu, out);
    const char *make = getenv("STAND_IN_MAKE");
    for (VkBaseOutStructure *link = out->pNext; link; link = link->pNext) {
        if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR) {
            VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR *dot = (void *)link;
            dot->integerDotProduct4x8BitPackedSignedAccelerated |= getenv("STAND_IN_GPU") != NULL;
            dot->integerDotProduct4x8BitPackedMixedSignednessAccelerated = is_set("STAND_IN_MAKE", "rdna3");
        }
        if (make && link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT)
            ((VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *)link)->minSubgroupSize = strcmp(make, "xe2") ? 8 : 16;
        if (make && strstr(make, "rdna") && link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)
            ((VkPhysicalDeviceVulkan12Properties *)link)->driverID = VK_DRIVER_ID_AMD_PROPRIETARY;
    }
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
    const VkResult result = real.AllocateMemory(device, info, callbacks, out);
    for (size_t i = 0; result == VK_SUCCESS && i < sizeof held / sizeof *held; i++)
        if (!held[i].size_bytes) {
            held[i].memory = *out;
            held[i].size_bytes = info->allocationSize;
            break;
        }
    return result;
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *callbacks)
{
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        if (held[i].memory == memory) held[i].size_bytes = 0;
    real.FreeMemory(device, memory, callbacks);
}

static bool is_over_budget(void)
{
    size_t size_bytes = 0;
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) size_bytes += held[i].size_bytes;
    return is_set("STAND_IN_GPU", "integrated") && getenv("STAND_IN_FREE") &&
           size_bytes > strtoull(getenv("STAND_IN_FREE"), NULL, 10);
}

/* To flush, each UnpackHalf2x16 gets a new result, and an OpQuantizeToF16 of that takes over the old one. */
static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                   const VkAllocationCallbacks *callbacks, VkShaderModule *out)
{
    enum { BOUND = 3, HEADER_WORDS = 5, EXTENDED = 12, UNPACK_HALVES = 62, QUANTIZE = 116 };
    if (!is_set("STAND_IN_FAULT", "flush")) return real.CreateShaderModule(device, info, callbacks, out);
    uint32_t *code = malloc(2 * info->codeSize);
    if (!code) return VK_ERROR_OUT_OF_HOST_MEMORY;
    uint32_t *end = mempcpy(code, info->pCode, HEADER_WORDS * sizeof *code);
    for (const uint32_t *at = info->pCode + HEADER_WORDS; at < info->pCode + info->codeSize / 4; at += *at >> 16) {
        uint32_t *copy = end;
        end = mempcpy(end, at, (*at >> 16) * sizeof *at);
        if ((*at & 0xffff) != EXTENDED || at[4] != UNPACK_HALVES) continue;
        copy[2] = code[BOUND]++;
        const uint32_t flush[] = {4 << 16 | QUANTIZE, at[1], at[2], copy[2]};
        end = mempcpy(end, flush, sizeof flush);
    }
    VkShaderModuleCreateInfo changed = *info;
    changed.pCode = code;
    changed.codeSize = (size_t)(end - code) * sizeof *code;
    const VkResult result = real.CreateShaderModule(device, &changed, callbacks, out);
    free(code);
    return result;
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence)
{
    if (is_due("lost:", ++stand_in_submissions) || is_over_budget()) return VK_ERROR_DEVICE_LOST;
    return real.QueueSubmit(queue, count, submissions, fence);
}

static VkResult WaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout_ns)
{
    static int ticks_left = 50; /* as the executor counts, so that suspending the process shortens neither */
    if (is_due("hang:", stand_in_submissions)) {
        usleep((useconds_t)(timeout_ns / 1000 / 1000));
        return VK_TIMEOUT;
    }
    for (; ticks_left && is_due("slow:", stand_in_submissions); ticks_left--) usleep(100000);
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
        fprintf(file, "%ld %ld\n", stand_in_submissions, n_allocations);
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
