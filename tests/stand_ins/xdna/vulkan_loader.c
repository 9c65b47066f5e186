/* A Vulkan loader that gives a software driver dma-bufs, by mapping each and importing it as host memory. With
 * XDNA_LOAN=blank the GPU sees zeros instead, with XDNA_LOAN=refused the import fails, and with XDNA_LOAN=lost every
 * submission does. */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

#define DMA_BUF VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT
#define HOST_POINTER VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT
#define EACH_CHANGED(X) \
    X(EnumerateDeviceExtensionProperties) X(CreateDevice) X(CreateBuffer) X(AllocateMemory) X(QueueSubmit)

static struct {
#define X(name) PFN_vk##name name;
    EACH_CHANGED(X)
#undef X
} real;

static bool is_enabled;

static bool loan_is(const char *state)
{
    return getenv("XDNA_LOAN") && strcmp(getenv("XDNA_LOAN"), state) == 0;
}

static VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice gpu, const char *layer, uint32_t *count,
                                                   VkExtensionProperties *out)
{
    const VkResult result = real.EnumerateDeviceExtensionProperties(gpu, layer, count, out);
    if (out) out[*count] = (VkExtensionProperties){VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME, 1};
    ++*count;
    return result;
}

static VkResult CreateDevice(VkPhysicalDevice gpu, const VkDeviceCreateInfo *info,
                             const VkAllocationCallbacks *callbacks, VkDevice *out)
{
    const char *names[16] = {VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME};
    VkDeviceCreateInfo changed = *info;
    changed.ppEnabledExtensionNames = names;
    changed.enabledExtensionCount = 1;
    int n_ours = 0;
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++) {
        const char *name = info->ppEnabledExtensionNames[i];
        if (strcmp(name, VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME) == 0 ||
            strcmp(name, VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME) == 0)
            n_ours++;
        else if (strcmp(name, names[0]) != 0)
            names[changed.enabledExtensionCount++] = name;
    }
    is_enabled = n_ours == 2;
    return real.CreateDevice(gpu, &changed, callbacks, out);
}

static VkResult CreateBuffer(VkDevice device, const VkBufferCreateInfo *info, const VkAllocationCallbacks *callbacks,
                             VkBuffer *out)
{
    const VkExternalMemoryBufferCreateInfo host = {VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, NULL,
                                                   HOST_POINTER};
    VkBufferCreateInfo changed = *info;
    if (info->pNext) changed.pNext = &host;
    return real.CreateBuffer(device, &changed, callbacks, out);
}

static VkResult GetMemoryFdPropertiesKHR(VkDevice device, VkExternalMemoryHandleTypeFlagBits type, int fd,
                                         VkMemoryFdPropertiesKHR *out)
{
    (void)device;
    out->memoryTypeBits = 1;
    return is_enabled && type == DMA_BUF && fd >= 0 ? VK_SUCCESS : VK_ERROR_INVALID_EXTERNAL_HANDLE;
}

/* The mapping lasts until the process ends. */
static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *callbacks, VkDeviceMemory *out)
{
    VkMemoryAllocateFlagsInfo flags = *(const VkMemoryAllocateFlagsInfo *)info->pNext;
    const VkImportMemoryFdInfoKHR *loan = flags.pNext;
    if (!loan || loan->sType != VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR)
        return real.AllocateMemory(device, info, callbacks, out);
    struct stat file;
    if (loan_is("refused") || loan->handleType != DMA_BUF || fstat(loan->fd, &file) != 0 ||
        (VkDeviceSize)file.st_size != info->allocationSize)
        return VK_ERROR_INVALID_EXTERNAL_HANDLE;
    const VkImportMemoryHostPointerInfoEXT host = {
        VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, NULL, HOST_POINTER,
        mmap(NULL, info->allocationSize, PROT_READ, MAP_SHARED | (loan_is("blank") ? MAP_ANONYMOUS : 0), loan->fd, 0)};
    close(loan->fd);
    VkMemoryAllocateInfo changed = *info;
    changed.pNext = &flags;
    flags.pNext = &host;
    return real.AllocateMemory(device, &changed, callbacks, out);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submissions, VkFence fence)
{
    return loan_is("lost") ? VK_ERROR_DEVICE_LOST : real.QueueSubmit(queue, count, submissions, fence);
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name);

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name)
{
    if (strcmp(name, "vkGetMemoryFdPropertiesKHR") == 0) return (PFN_vkVoidFunction)GetMemoryFdPropertiesKHR;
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
