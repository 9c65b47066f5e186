#version 450
// Turns inputs into halves for gemm_matrix.comp, in its order: an even number of groups, each with a record for every
// row, and then the rows' scales. Some models' activations pass the largest half, so a row is first divided by a power
// of two. A workgroup takes one row.
#include "common.glsl"

layout(push_constant) uniform Parameters { tk_vk_rows p; };

shared uint largest;

uint first;

vec4 inputs_at(uint quad) { return quad < p.width ? Inputs(p.inputs).at[first + quad] : vec4(0); }

void main()
{
    uint row = gl_WorkGroupID.x * p.n_parts + gl_WorkGroupID.y, n_groups = (p.width + 15) / 16 * 2;
    first = gl_WorkGroupID.x * p.input_stride + gl_WorkGroupID.y * p.width;
    if (thread_index() == 0) largest = 0;
    barrier();
    uvec4 magnitudes = uvec4(0);
    for (uint i = thread_index(); i < p.width; i += THREADS)
        magnitudes = max(magnitudes, floatBitsToUint(inputs_at(i)) & 0x7fffffffu);
    atomicMax(largest, max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w)));
    barrier();

    // The largest comes to lie from 2^14 to 2^15. A NaN or an infinity reaches the output through the scale.
    uint exponent = max(largest >> 23, 15u) - 14;
    float gain = uintBitsToFloat(254 - exponent << 23);
    for (uint i = thread_index(); i < 4 * n_groups; i += THREADS) {
        uint quad = i / 4 * 8 + i % 4;
        NewWords4(p.outputs).at[4 * (i / 4 * p.m + row) + i % 4] =
            uvec4(nearest_halves(inputs_at(quad) * gain), nearest_halves(inputs_at(quad + 4) * gain));
    }
    if (thread_index() == 0)
        NewWords(p.outputs).at[16 * n_groups * p.m + row] = largest >= 0x7f800000u ? largest : exponent << 23;
}
