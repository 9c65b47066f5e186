#version 450
// A matmul of many rows, for any driver. For each group, a workgroup expands a tile's weights and inputs into shared
// memory, and each thread adds to 2 quads of every eighth row.
#include "common.glsl"
#include "matmul.glsl"

const uint QUADS = TK_VK_TILE_COLUMNS / 4, OWN_ROWS = ROWS / 8;

shared vec4 tile_weights[32][QUADS];
shared vec4 tile_inputs[ROWS][8 + 1]; // padded, so that neighbouring rows fall in different banks

uint rows_at[ROWS / 16];

void load_tile(uint thread, uint first_quad, uint group)
{
    uint quad = thread % QUADS, j = thread / QUADS;
    mat4 low, high;
    Group at = group_at(first_quad + quad, group);
    weights_of(at, group_scales(at), j, low, high);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        tile_weights[4 * j + i][quad] = low[i];
        tile_weights[16 + 4 * j + i][quad] = high[i];
    }
    [[unroll]] for (uint i = 0; i < ROWS / 16; i++)
        tile_inputs[16 * i + thread / 8][thread % 8] = inputs_at(rows_at[i], group, thread % 8);
}

mat4 weights_at(uint first, uint quad)
{
    return mat4(tile_weights[first][quad], tile_weights[first + 1][quad], tile_weights[first + 2][quad],
                tile_weights[first + 3][quad]);
}

void main()
{
    if (!find_rows()) return;
    prepare_decoder();
    uint thread = thread_index(), quad = thread % 16, row = thread / 16;
    uint first_quad = gl_WorkGroupID.y * QUADS;
    [[unroll]] for (uint i = 0; i < ROWS / 16; i++) rows_at[i] = input_of(16 * i + thread / 8);
    vec4 sums[OWN_ROWS][2];
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) sums[i][0] = sums[i][1] = vec4(0);

    for (uint group = 0; group < count_groups(); group++) {
        load_tile(thread, first_quad, group);
        barrier();
        [[dont_unroll]] for (uint j = 0; j < 8; j++) {
            mat4 left = weights_at(4 * j, quad), right = weights_at(4 * j, quad + 16);
            [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
                vec4 inputs = tile_inputs[8 * i + row][j];
                [[unroll]] for (uint c = 0; c < 4; c++) {
                    sums[i][0] = fma(left[c], vec4(inputs[c]), sums[i][0]);
                    sums[i][1] = fma(right[c], vec4(inputs[c]), sums[i][1]);
                }
            }
        }
        barrier();
    }
    // The sums move up in their registers, so that finish() is compiled once.
    [[dont_unroll]] for (uint done = 0; done < 2 * OWN_ROWS; done++) {
        finish(done / 2 * 8 + row, first_quad + quad + done % 2 * 16, sums[0][0]);
        [[unroll]] for (uint i = 1; i < 2 * OWN_ROWS; i++) sums[(i - 1) / 2][(i - 1) % 2] = sums[i / 2][i % 2];
    }
}
