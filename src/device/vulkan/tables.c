#include "device/vulkan/tables.h"

#include "kernel/codebook/fields.h"

static size_t fill_level_pairs(const int8_t *levels, uint32_t *out)
{
    for (int byte = 0; byte < 256; byte++)
        out[byte] = (uint8_t)levels[byte % 16] | (uint32_t)(uint8_t)levels[byte / 16] << 16;
    return 256 * sizeof *out;
}

/* Each entry's levels in turn, as bytes. IQ1's one sign moves all of them, so it has them again with that. */
static size_t fill_entries(tk_type type, uint8_t *out)
{
    const tk_codebook book = tk_codebook_of(type);
    const tk_codebook_fields fields = tk_fields_of(type);
    size_t size_bytes = 0;
    for (int sign = 0; sign < (fields.signs.width == 1 ? 2 : 1); sign++)
        for (const uint32_t *entry = book.entries; entry < book.entries + book.size; entry++)
            for (int i = 0; i < TK_RUN / fields.entries_in_run; i++)
                out[size_bytes++] = (uint8_t)tk_levels_of(type)[(*entry >> (i % 4 * 8 + i / 4 * 4) & 7) + 8 * sign];
    return size_bytes;
}

size_t tk_vk_table_fill(tk_type type, uint32_t out[TK_VK_TABLE_WORDS])
{
    if (tk_type_has_codebook(type)) return fill_entries(type, (uint8_t *)out);
    return tk_levels_of(type) ? fill_level_pairs(tk_levels_of(type), out) : 0;
}
