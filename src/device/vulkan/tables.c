#include "device/vulkan/tables.h"

size_t tk_vk_table_fill(tk_type type, uint32_t out[TK_VK_TABLE_WORDS])
{
    const int8_t *levels = tk_levels_of(type);
    if (!levels) return 0;
    for (int byte = 0; byte < 256; byte++)
        out[byte] = (uint8_t)levels[byte % 16] | (uint32_t)(uint8_t)levels[byte / 16] << 16;
    return 256 * sizeof *out;
}
