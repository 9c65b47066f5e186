/* The only file here that is built without glslc or Vulkan's headers. */
#include "device/vulkan/vulkan.h"

#include "device/vulkan/device.h"

#ifdef TK_VK_MISSING
static tk_status find_nothing(bool is_named, tk_driver_found *out, tk_error *err)
{
    (void)is_named;
    (void)out;
    return tk_fail(err, TK_NOT_FOUND, "troika was built without %s; install that, and build it again", TK_VK_MISSING);
}

const tk_driver tk_vulkan_driver = {"vulkan", TK_KIND_GPU, .find = find_nothing};
#else
const tk_driver tk_vulkan_driver = {
    .name = "vulkan",
    .kind = TK_KIND_GPU,
    .caveat = "not run on hardware",
    .find = tk_vk_find,
    .create = tk_vk_create,
    .foresee = tk_vk_foresee,
    .self_test = tk_vk_self_test,
    .checks = tk_vk_checks,
};
#endif
