/* Looks for a GPU, and describes it. */
#include <stdio.h>

#include "base/memory.h"
#include "base/system/device_files.h"
#include "device/vulkan/device.h"
#include "device/vulkan/pipelines.h"
#include "file/store/home.h"

/* Starting Vulkan loads every installed driver, which is wasted where no GPU has a device file. */
static bool may_have_gpu(void)
{
    return tk_environment("TROIKA_VULKAN_LOADER") || tk_environment("VK_DRIVER_FILES") ||
           tk_environment("VK_ICD_FILENAMES") || tk_has_gpu_device_file("");
}

/* Too slow to be worth using, as the RK3588's Mali is, so that `auto` gives a GPU work only once it has been measured.
 */
static tk_device_profile estimate(const tk_vk_adapter *adapter)
{
    const double gmac_per_s = adapter->is_software ? 0.02 : 0.5;
    tk_device_profile profile = {
        .m_step = 1,
        .k_step = 1,
        .n_step = 1,
        .submit_us = adapter->is_software ? 5000 : 500,
        .op_us = adapter->is_software ? 1000 : 20,
        .gb_per_s = gmac_per_s,
        .copy_ns = adapter->abilities & TK_VK_SHARES_ALL ? 0 : 1,
        .attention_gmac_per_s = gmac_per_s / 4,
        .row_gvalues_per_s = gmac_per_s / 20,
    };
    for (tk_type type = 0; type < TK_TYPE_COUNT; type++)
        if (tk_vk_decodes(type)) profile.rates[type] = (tk_matmul_rate){gmac_per_s, 8};
    return profile;
}

static void describe(const tk_vk_adapter *adapter, tk_driver_found *out)
{
    const unsigned abilities = adapter->abilities;
    const char *arithmetic = abilities & TK_VK_MATRICES      ? "cooperative matrices"
                             : abilities & TK_VK_INTEGER_DOT ? "integer dot products"
                                                             : "floats";
    const char *memory = abilities & TK_VK_SHARES_ALL         ? "shared memory"
                         : abilities & TK_VK_SHARES_CONSTANTS ? "shared weights"
                                                              : "copies";
    snprintf(out->description, sizeof out->description, "%.64s, %.48s, %s, %s", adapter->properties.deviceName,
             adapter->driver, arithmetic, memory);
    out->estimate = estimate(adapter);
    if (abilities & TK_VK_SHARES_CONSTANTS)
        snprintf(out->note, sizeof out->note, "it can share %zu MiB of the system's memory%s",
                 adapter->budget.free_bytes / TK_MIB, adapter->budget.is_set_by_gtt ? "; " TK_VK_GTT_ADVICE : "");
}

tk_status tk_vk_find(bool is_named, tk_driver_found *out, tk_error *err)
{
    if (!is_named && !may_have_gpu()) return tk_fail(err, TK_NOT_FOUND, "no GPU has a device file in /dev");
    tk_vk_api vk;
    tk_vk_adapter adapter;
    tk_status status = tk_vk_api_open(&vk, err);
    if (status == TK_OK) status = tk_vk_adapter_choose(&vk, is_named, &adapter, err);
    if (status == TK_OK) describe(&adapter, out);
    tk_vk_api_close(&vk);
    return status;
}
