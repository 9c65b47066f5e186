#include "device/vulkan/api.h"

#include <dlfcn.h>
#include <string.h>

#include "file/store/home.h"

tk_status tk_vk_status(VkResult result, const char *doing_what, tk_error *err)
{
    switch (result) {
    case VK_SUCCESS: return TK_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY: return tk_fail_memory(err, doing_what);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return tk_fail(err, TK_NO_MEMORY, "out of GPU memory while %s", doing_what);
    case VK_ERROR_DEVICE_LOST: return tk_fail(err, TK_IO, "the device was lost while %s", doing_what);
    case VK_TIMEOUT: return tk_fail(err, TK_IO, "the time ran out while %s", doing_what);
    default: return tk_fail(err, TK_IO, "Vulkan error %d while %s", (int)result, doing_what);
    }
}

/* The loader is never closed, since drivers leave threads and exit handlers behind. */
static tk_status open_loader(tk_vk_api *vk, tk_error *err)
{
    const char *named = tk_environment("TROIKA_VULKAN_LOADER");
    void *library = dlopen(named ? named : "libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    void *entry = library ? dlsym(library, "vkGetInstanceProcAddr") : NULL;
    if (!entry)
        return tk_fail(err, TK_NOT_FOUND, "there is no Vulkan loader (%s); on Debian: apt install libvulkan1",
                       dlerror());
    memcpy(&vk->GetInstanceProcAddr, &entry, sizeof entry);
    return TK_OK;
}

tk_status tk_vk_api_open(tk_vk_api *vk, tk_error *err)
{
    *vk = (tk_vk_api){0};
    TK_TRY(open_loader(vk, err));
    const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "troika",
                                           .apiVersion = VK_API_VERSION_1_2};
    const VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    const PFN_vkCreateInstance create = (PFN_vkCreateInstance)vk->GetInstanceProcAddr(NULL, "vkCreateInstance");
    VkInstance instance;
    const VkResult result = create(&info, NULL, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return tk_fail(err, TK_NOT_FOUND, "there is no Vulkan driver; on Debian: apt install mesa-vulkan-drivers");
    TK_TRY(tk_vk_status(result, "starting Vulkan", err));
    vk->instance = instance;

    const char *missing = NULL;
#define X(name) \
    if (!(vk->name = (PFN_vk##name)vk->GetInstanceProcAddr(instance, "vk" #name))) missing = #name;
    TK_VK_EACH_FUNCTION(X)
#undef X
    return missing ? tk_fail(err, TK_UNSUPPORTED, "the Vulkan loader is older than 1.2: it lacks vk%s", missing)
                   : TK_OK;
}

void tk_vk_api_close(tk_vk_api *vk)
{
    if (vk->instance) vk->DestroyInstance(vk->instance, NULL);
    *vk = (tk_vk_api){0};
}
