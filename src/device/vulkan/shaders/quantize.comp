#version 450
// Turns inputs into records for integer.glsl, a thread to each. They are stored group by group, so that a tile's
// are consecutive.
#include "common.glsl"

layout(push_constant) uniform Parameters { tk_vk_rows p; };

void main()
{
    uint row = gl_WorkGroupID.x * 16 + thread_index() % 16, group = gl_WorkGroupID.y * 8 + thread_index() / 16;
    if (row >= p.m || 8 * group >= p.width) return;

    // Magnitudes are compared by their bits, so that a NaN wins and reaches the output.
    uint first = row / p.n_parts * p.input_stride + row % p.n_parts * p.width + 8 * group;
    vec4 inputs[8];
    uvec4 magnitudes = uvec4(0);
    [[unroll]] for (uint j = 0; j < 8; j++) {
        inputs[j] = Inputs(advance(p.inputs, 16 * first)).at[j];
        magnitudes = max(magnitudes, floatBitsToUint(inputs[j]) & 0x7fffffffu);
    }
    float largest = uintBitsToFloat(max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w)));
    float gain = largest > 1e-30 ? 127 / largest : 0, scale = largest / 127;

    uint record = 3 * (group * p.m + row);
    vec2 sums = vec2(0);
    [[unroll]] for (uint which = 0; which < 2; which++) {
        uvec4 words;
        [[unroll]] for (uint j = 0; j < 4; j++) {
            vec4 rounded = roundEven(inputs[4 * which + j] * gain);
            uvec4 codes = uvec4(ivec4(rounded)) & 255;
            words[j] = codes.x | codes.y << 8 | codes.z << 16 | codes.w << 24;
            sums[which] += dot(rounded, vec4(1));
        }
        NewWords4(p.outputs).at[record + which] = words;
    }
    NewWords4(p.outputs).at[record + 2] = floatBitsToUint(scale * vec4(1, sums, sums.x + sums.y));
}
