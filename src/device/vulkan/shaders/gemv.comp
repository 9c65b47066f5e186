#version 450
// A matmul of few rows, which memory limits. A workgroup streams one panel: 4 quads by 32 groups at a time. The inputs
// stay floats, since quantising them would cost a dispatch and save no traffic.
#include "common.glsl"
#include "weights.glsl"

layout(constant_id = TK_VK_ROWS) const uint ROWS = 1;

#ifdef SUBGROUPS
const uint PARTS = THREADS / SUBGROUP;
#else
const uint PARTS = THREADS / 4;
#endif
shared vec4 parts[ROWS * PARTS * 4];

vec4 sums[ROWS];

void add_group(uint quad, uint group, uint first_row)
{
    Group at = group_at(quad, group);
    vec4 low_sums[ROWS], high_sums[ROWS];
    vec2 input_sums[ROWS];
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        low_sums[row] = high_sums[row] = vec4(0);
        input_sums[row] = vec2(0);
    }
    [[unroll]] for (uint j = 0; j < 4; j++) {
        mat4 low, high;
        values_of(at, j, low, high);
        [[unroll]] for (uint row = 0; row < ROWS; row++) {
            vec4 first = inputs_at(first_row + row, 8 * group + j);
            vec4 second = inputs_at(first_row + row, 8 * group + 4 + j);
            low_sums[row] += low * first;
            high_sums[row] += high * second;
            input_sums[row] += vec2(dot(first, vec4(1)), dot(second, vec4(1)));
        }
    }
    Scales low = scales_of(at, 0), high = HALVES_DIFFER ? scales_of(at, 1) : low;
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        sums[row] += low.scale * low_sums[row] + high.scale * high_sums[row];
        if (!IS_FLOAT && !HAS_SIGNED_CODES)
            sums[row] += low.offset * input_sums[row].x + high.offset * input_sums[row].y;
    }
}

void main()
{
    prepare_decoder();
    uint thread = thread_index(), quad = 4 * gl_WorkGroupID.y + thread % 4, first_row = gl_WorkGroupID.x * ROWS;
    [[unroll]] for (uint row = 0; row < ROWS; row++) sums[row] = vec4(0);
    for (uint group = thread / 4; group < count_groups(); group += THREADS / 4) add_group(quad, group, first_row);

    [[unroll]] for (uint row = 0; row < ROWS; row++) {
#ifdef SUBGROUPS
        [[unroll]] for (uint other = 4; other < SUBGROUP; other *= 2) sums[row] += subgroupShuffleXor(sums[row], other);
        if (gl_SubgroupInvocationID < 4) parts[(row * PARTS + gl_SubgroupID) * 4 + thread % 4] = sums[row];
#else
        parts[row * THREADS + thread] = sums[row];
#endif
    }
    barrier();
    if (thread >= 4 * ROWS) return;
    vec4 total = vec4(0);
    for (uint part = 0; part < PARTS; part++) total += parts[(thread / 4 * PARTS + part) * 4 + thread % 4];
    finish(first_row + thread / 4, quad, total);
}
