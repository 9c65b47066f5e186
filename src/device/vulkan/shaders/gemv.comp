#version 450
// A matmul of few rows, which memory limits. A workgroup streams one panel, once: 4 quads by 32 groups at a time. The
// inputs are floats, or with INTEGER records.
#ifdef INTEGER
#extension GL_EXT_spirv_intrinsics : require
#define SUBGROUPS
#endif
#include "common.glsl"
#include "matmul.glsl"

#ifdef SUBGROUPS
const uint PARTS = THREADS / SUBGROUP;
#else
const uint PARTS = THREADS / 4;
#endif
shared vec4 parts[ROWS * PARTS * 4];

uint rows_at[ROWS];
vec4 sums[ROWS];

#ifdef INTEGER
#include "integer.glsl"

void add_group(Group at, uint group)
{
    uvec4 codes[8];
    [[unroll]] for (uint j = 0; j < 4; j++) codes_of(at, j, codes[j], codes[4 + j]);
    GroupScales scales = group_scales(at);
    // The test keeps a compiler from loading every row's record at once, which would take all the registers.
    [[unroll]] for (uint row = 0; row < ROWS; row++)
        if (row == 0 || row < n_rows) sums[row] = add_products(sums[row], codes, scales, record_at(rows_at[row], group));
}
#else
vec4 add_product(vec4 sum, mat4 weights, vec4 inputs)
{
    [[unroll]] for (uint i = 0; i < 4; i++) sum = fma(weights[i], vec4(inputs[i]), sum);
    return sum;
}

// One row scales its sums, which is less work than scaling the weights.
void add_to_one_row(Group at, uint group)
{
    vec4 low_sum = vec4(0), high_sum = vec4(0), low_inputs = vec4(0), high_inputs = vec4(0);
    [[unroll]] for (uint j = 0; j < 4; j++) {
        mat4 low, high;
        values_of(at, j, low, high);
        vec4 first = inputs_at(rows_at[0], group, j), second = inputs_at(rows_at[0], group, 4 + j);
        low_sum = add_product(low_sum, low, first);
        high_sum = add_product(high_sum, high, second);
        low_inputs += first;
        high_inputs += second;
    }
    GroupScales scales = group_scales(at);
    sums[0] += scales.low.scale * low_sum + scales.high.scale * high_sum;
    if (!IS_FLOAT && !HAS_SIGNED_CODES)
        sums[0] += scales.low.offset * dot(low_inputs, vec4(1)) + scales.high.offset * dot(high_inputs, vec4(1));
}

void add_group(Group at, uint group)
{
    if (ROWS == 1) {
        add_to_one_row(at, group);
        return;
    }
    GroupScales scales = group_scales(at);
    [[dont_unroll]] for (uint j = 0; j < 4; j++) {
        mat4 low, high;
        weights_of(at, scales, j, low, high);
        [[unroll]] for (uint row = 0; row < ROWS; row++) {
            sums[row] = add_product(sums[row], low, inputs_at(rows_at[row], group, j));
            sums[row] = add_product(sums[row], high, inputs_at(rows_at[row], group, 4 + j));
        }
    }
}
#endif

void main()
{
    if (!find_rows()) return;
    prepare_decoder();
    uint thread = thread_index(), quad = 4 * gl_WorkGroupID.y + thread % 4;
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        rows_at[row] = input_of(row);
        sums[row] = vec4(0);
    }
    for (uint group = thread / 4; group < count_groups(); group += THREADS / 4) add_group(group_at(quad, group), group);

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
    finish(thread / 4, quad, total);
}
