#version 450
// gemm_float.comp's tiles with 8-bit dot products, on quantised weights and quantize.comp's records.
#extension GL_EXT_spirv_intrinsics : require
#include "common.glsl"
#include "weights.glsl"

// OpSDot by its number, since older compilers have no name for it. Format 0 is four bytes in a word.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int dot_of_bytes(uint a, uint b, spirv_literal int format);

layout(constant_id = TK_VK_ROWS) const uint ROWS = 64;

const uint QUADS = TK_VK_TILE_COLUMNS / 4, OWN_ROWS = ROWS / 8;

shared uvec4 tile_codes[8][QUADS];
shared Scales tile_scales[2][QUADS];
shared uvec4 tile_records[ROWS * 3];

void load_tile(uint thread, uint first_row, uint first_quad, uint group)
{
    uint quad = thread % QUADS, j = thread / QUADS;
    Group at = group_at(first_quad + quad, group);
    uvec4 low, high;
    codes_of(at, j, low, high);
    tile_codes[j][quad] = low;
    tile_codes[4 + j][quad] = high;
    if (j < (HALVES_DIFFER ? 2 : 1)) tile_scales[j][quad] = scales_of(at, j);
    for (uint i = thread; i < 3 * min(ROWS, p.m - first_row); i += THREADS)
        tile_records[i] = Words4(p.inputs).at[3 * (group * p.m + first_row) + i];
}

ivec4 dots(uvec4 columns, uint inputs)
{
    return ivec4(dot_of_bytes(columns.x, inputs, 0), dot_of_bytes(columns.y, inputs, 0),
                 dot_of_bytes(columns.z, inputs, 0), dot_of_bytes(columns.w, inputs, 0));
}

vec4 add_scaled(vec4 sums, ivec4 products, Scales scales, float input_scale, float input_sum)
{
    sums = fma(vec4(products), scales.scale * input_scale, sums);
    return HAS_SIGNED_CODES ? sums : fma(scales.offset, vec4(input_sum), sums);
}

void main()
{
    prepare_decoder();
    uint thread = thread_index(), quad = thread % 16, row = thread / 16;
    uint first_row = gl_WorkGroupID.x * ROWS, first_quad = gl_WorkGroupID.y * QUADS;
    vec4 sums[OWN_ROWS][2];
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) sums[i][0] = sums[i][1] = vec4(0);

    for (uint group = 0; group < count_groups(); group++) {
        load_tile(thread, first_row, first_quad, group);
        barrier();
        [[unroll]] for (uint side = 0; side < 2; side++) {
            uvec4 codes[8];
            [[unroll]] for (uint j = 0; j < 8; j++) codes[j] = tile_codes[j][quad + 16 * side];
            Scales low = tile_scales[0][quad + 16 * side], high = tile_scales[HALVES_DIFFER ? 1 : 0][quad + 16 * side];
            [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
                uint record = 3 * (8 * i + row);
                uvec4 first = tile_records[record], second = tile_records[record + 1];
                vec4 factors = uintBitsToFloat(tile_records[record + 2]);
                ivec4 products = ivec4(0);
                [[unroll]] for (uint j = 0; j < 4; j++) products += dots(codes[j], first[j]);
                if (HALVES_DIFFER) {
                    sums[i][side] = add_scaled(sums[i][side], products, low, factors.x, factors.y);
                    products = ivec4(0);
                }
                [[unroll]] for (uint j = 0; j < 4; j++) products += dots(codes[4 + j], second[j]);
                sums[i][side] =
                    add_scaled(sums[i][side], products, high, factors.x, HALVES_DIFFER ? factors.z : factors.w);
            }
        }
        barrier();
    }
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++)
        [[unroll]] for (uint side = 0; side < 2; side++)
            finish(first_row + 8 * i + row, first_quad + quad + 16 * side, sums[i][side]);
}
