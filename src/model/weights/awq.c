#include "model/weights/awq.h"

#include "base/half.h"
#include "base/hash.h"
#include "kernel/block.h"

static int block_inputs(const tk_matrix *matrix)
{
    return tk_type_describe(matrix->type).block_inputs;
}

int tk_awq_parts(const tk_matrix *from)
{
    return from->k / block_inputs(from);
}

/* A row of codes for each input of the block, one of zero points, and one of scales at up to 4 bytes an output. */
size_t tk_awq_scratch_bytes(const tk_matrix *from)
{
    return (size_t)from->tensor->dims[0] * sizeof(uint32_t) * (size_t)(block_inputs(from) + 1 + 8);
}

/* From its lowest nibble up, a word holds outputs 0, 2, 4, 6, 1, 3, 5, 7. */
static int nibble_of(const uint32_t *row, int output)
{
    return (int)(row[output / 8] >> (output % 2 * 16 + output % 8 / 2 * 4) & 15);
}

tk_status tk_awq_pack_part(const tk_matrix *from, const tk_packed *to, int part, void *scratch, uint64_t *digest,
                           tk_error *err)
{
    const tk_type_info info = tk_type_describe(from->type);
    const tk_type scale_type = from->awq_scales->type;
    const size_t words = (size_t)from->tensor->dims[0], row_bytes = words * sizeof(uint32_t);
    const size_t scales_bytes = tk_type_row_bytes(scale_type, words * 8);
    const size_t first_input = (size_t)part * info.block_inputs, group = first_input / (size_t)from->awq_group;
    uint32_t *codes = scratch, *zeros = codes + info.block_inputs * words;
    uint8_t *scales = (uint8_t *)(zeros + words);
    TK_TRY(tk_tensor_read(from->tensor, first_input * row_bytes, info.block_inputs * row_bytes, codes, err));
    TK_TRY(tk_tensor_read(from->awq_zeros, group * row_bytes, row_bytes, zeros, err));
    TK_TRY(tk_tensor_read(from->awq_scales, group * scales_bytes, scales_bytes, scales, err));
    /* Matrices that share a tensor read the same bytes, and differ in their first row. */
    const uint64_t seed = (uint64_t)from->first_row << 32 | (uint64_t)part;
    *digest += tk_hash_bulk(scratch, (info.block_inputs + 1) * row_bytes + scales_bytes, seed);
    if (!to) return TK_OK;

    for (int first = 0; first < from->n; first += TK_PANEL_COLUMNS) {
        const int count = TK_MIN(TK_PANEL_COLUMNS, from->n - first);
        uint8_t blocks[TK_PANEL_COLUMNS * TK_MAX_BLOCK_BYTES];
        for (int column = 0; column < count; column++) {
            const int output = from->first_row + first + column;
            float scale;
            tk_row_to_float(scale_type, scales + tk_type_row_bytes(scale_type, (size_t)output), 1, &scale);
            const uint16_t header[2] = {tk_f16_from_float(scale), tk_f16_from_float((float)nibble_of(zeros, output))};
            uint8_t *block = blocks + column * info.block_bytes;
            memcpy(block, header, sizeof header);
            for (int byte = 0; byte < info.block_inputs / 2; byte++) {
                const uint32_t *low = codes + (byte / 16 * TK_GROUP + byte % 16) * words;
                block[sizeof header + byte] =
                    (uint8_t)(nibble_of(low, output) | nibble_of(low + 16 * words, output) << 4);
            }
        }
        tk_panel_pack(to->type, blocks, count, info.block_inputs,
                      tk_packed_panel(to, first) + tk_panel_bytes(to->type, (int)first_input));
    }
    return TK_OK;
}
