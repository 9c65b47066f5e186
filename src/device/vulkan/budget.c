#include "device/vulkan/budget.h"

#include "base/system/system_file.h"
#include "base/util.h"

tk_vk_budget tk_vk_budget_find(size_t heaps_bytes, const char *device_folder)
{
    uint64_t total_bytes, used_bytes;
    if (!tk_system_number(device_folder, "mem_info_gtt_total", &total_bytes) ||
        !tk_system_number(device_folder, "mem_info_gtt_used", &used_bytes))
        return (tk_vk_budget){heaps_bytes, false};
    const uint64_t left_bytes = total_bytes - TK_MIN(used_bytes, total_bytes);
    return (tk_vk_budget){TK_MIN(heaps_bytes, left_bytes), true};
}
