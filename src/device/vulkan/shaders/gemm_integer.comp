#version 450
// gemm_float.comp's tiles with 8-bit dot products, on quantised weights and quantize.comp's records.
#extension GL_EXT_spirv_intrinsics : require
#include "common.glsl"
#include "matmul.glsl"
#include "integer.glsl"

const uint QUADS = TK_VK_TILE_COLUMNS / 4, OWN_ROWS = ROWS / 4;

shared uvec4 tile_codes[8][QUADS];
shared Scales tile_scales[2][QUADS];
shared Record tile_records[ROWS];

void load_tile(uint thread, uint row_at, uint first_quad, uint group)
{
    uint quad = thread % QUADS, j = thread / QUADS;
    Group at = group_at(first_quad + quad, group);
    uvec4 low, high;
    codes_of(at, j, low, high);
    tile_codes[j][quad] = low;
    tile_codes[4 + j][quad] = high;
    if (j < (HALVES_DIFFER ? 2 : 1)) tile_scales[j][quad] = scales_of(at, j);
    if (thread >= THREADS - ROWS) tile_records[THREADS - 1 - thread] = record_at(row_at, group);
}

// A thread has one quad of every fourth row, so that it holds a group's codes while the records pass.
void main()
{
    if (!find_rows()) return;
    prepare_decoder();
    uint thread = thread_index(), quad = thread % QUADS, row = thread / QUADS, first_quad = gl_WorkGroupID.y * QUADS;
    uint row_at = input_of(THREADS - 1 - thread);
    vec4 sums[OWN_ROWS];
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) sums[i] = vec4(0);

    for (uint group = 0; group < count_groups(); group++) {
        load_tile(thread, row_at, first_quad, group);
        barrier();
        uvec4 codes[8];
        [[unroll]] for (uint j = 0; j < 8; j++) codes[j] = tile_codes[j][quad];
        GroupScales scales = GroupScales(tile_scales[0][quad], tile_scales[HALVES_DIFFER ? 1 : 0][quad]);
        // The test also keeps a compiler from loading every record at once, which would take all the registers.
        [[unroll]] for (uint i = 0; i < OWN_ROWS; i++)
            if (4 * i < n_rows) sums[i] = add_products(sums[i], codes, scales, tile_records[4 * i + row]);
        barrier();
    }
    // The sums move up in their registers, so that finish() is compiled once.
    [[dont_unroll]] for (uint done = 0; done < OWN_ROWS; done++) {
        finish(4 * done + row, first_quad + quad, sums[0]);
        [[unroll]] for (uint i = 1; i < OWN_ROWS; i++) sums[i - 1] = sums[i];
    }
}
