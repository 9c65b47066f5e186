#version 450
// A matmul of many rows on cooperative matrices: halves in, floats out. Each subgroup takes a strip of the tile's
// columns, over all of its rows.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define SUBGROUPS
#include "common.glsl"
#include "weights.glsl"

layout(constant_id = TK_VK_ROWS) const uint ROWS = 64;
layout(constant_id = TK_VK_FRAGMENT_M) const uint M = 16;
layout(constant_id = TK_VK_FRAGMENT_N) const uint N = 16;
layout(constant_id = TK_VK_FRAGMENT_K) const uint K = 16;

const uint STRIP = TK_VK_TILE_COLUMNS / (THREADS / SUBGROUP), DOWN = ROWS / M, ACROSS = STRIP / N;
const uint STRIDE = 8 + 2; // a group's 32 halves, and 16 bytes that spread the rows over the banks
const float LARGEST_HALF = 65504;

shared f16vec4 tile_weights[TK_VK_TILE_COLUMNS * STRIDE];
shared f16vec4 tile_inputs[ROWS * STRIDE];
shared float results[THREADS / SUBGROUP * M * N];

#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

void load_tile(uint thread, uint first_row, uint first_quad, uint group)
{
    uint quad = thread / 4, j = thread % 4;
    mat4 low, high;
    weights_of(group_at(first_quad + quad, group), j, low, high);
    [[unroll]] for (uint column = 0; column < 4; column++) {
        tile_weights[(4 * quad + column) * STRIDE + j] = f16vec4(transpose(low)[column]);
        tile_weights[(4 * quad + column) * STRIDE + 4 + j] = f16vec4(transpose(high)[column]);
    }
    [[unroll]] for (uint i = 0; i < ROWS; i += THREADS / 8) {
        vec4 inputs = inputs_at(first_row + i + thread / 8, 8 * group + thread % 8);
        tile_inputs[(i + thread / 8) * STRIDE + thread % 8] = f16vec4(clamp(inputs, -LARGEST_HALF, LARGEST_HALF));
    }
}

// Which thread holds which sum is the driver's secret, so they leave through shared memory.
void finish_fragment(Sums sums, uint first_row, uint first_quad)
{
    uint first = gl_SubgroupID * M * N;
    coopMatStore(sums, results, first, N, gl_CooperativeMatrixLayoutRowMajor);
    subgroupBarrier();
    for (uint i = 4 * gl_SubgroupInvocationID; i < M * N; i += 4 * SUBGROUP)
        finish(first_row + i / N, first_quad + i % N / 4,
               vec4(results[first + i], results[first + i + 1], results[first + i + 2], results[first + i + 3]));
    subgroupBarrier();
}

void main()
{
    prepare_decoder();
    uint first_row = gl_WorkGroupID.x * ROWS, first_quad = gl_WorkGroupID.y * (TK_VK_TILE_COLUMNS / 4);
    uint strip = gl_SubgroupID * STRIP;
    Sums sums[DOWN * ACROSS];
    [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) sums[i] = Sums(0);

    for (uint group = 0; group < count_groups(); group++) {
        load_tile(thread_index(), first_row, first_quad, group);
        barrier();
        [[unroll]] for (uint k = 0; k < 32; k += K) {
            coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> weights[ACROSS];
            [[unroll]] for (uint c = 0; c < ACROSS; c++)
                coopMatLoad(weights[c], tile_weights, (strip + c * N) * STRIDE + k / 4, STRIDE,
                            gl_CooperativeMatrixLayoutColumnMajor);
            [[unroll]] for (uint r = 0; r < DOWN; r++) {
                coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> inputs;
                coopMatLoad(inputs, tile_inputs, r * M * STRIDE + k / 4, STRIDE, gl_CooperativeMatrixLayoutRowMajor);
                [[unroll]] for (uint c = 0; c < ACROSS; c++)
                    sums[r * ACROSS + c] = coopMatMulAdd(inputs, weights[c], sums[r * ACROSS + c]);
            }
        }
        barrier();
    }
    [[unroll]] for (uint r = 0; r < DOWN; r++)
        [[unroll]] for (uint c = 0; c < ACROSS; c++)
            finish_fragment(sums[r * ACROSS + c], first_row + r * M, first_quad + (strip + c * N) / 4);
}
