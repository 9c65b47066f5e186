#version 450
// A matmul of many rows on cooperative matrices, of weights that are expanded to halves and inputs from halve.comp. A
// short tile has half the columns and takes two groups at a time, so that there are more workgroups to hide the loads.
//
// The order of a group's inputs is free if both sides agree. Here each part's low four are followed by its high four.
#include "fragments.glsl"
#include "matmul.glsl"

const uint GROUPS = ROWS <= TK_VK_SHORT_TILE_ROWS ? 2 : 1, COLUMNS = TK_VK_TILE_COLUMNS / GROUPS, PARTS = 4 * GROUPS;
const uint STRIDE = PARTS + 1; // the 16 bytes more spread the rows over the banks
const uint ROWS_AT_ONCE = THREADS / PARTS, OWN_ROWS = ROWS / ROWS_AT_ONCE;

// A subgroup has DOWN by ACROSS fragments: a strip of columns, over all the rows unless there are too few strips.
const uint BANDS = N_SUBGROUPS * N > COLUMNS ? N_SUBGROUPS * N / COLUMNS : 1;
const uint DOWN = ROWS / M / BANDS, ACROSS = COLUMNS / N / (N_SUBGROUPS / BANDS);
const uint FRAGMENT_QUADS = M * N / 4;

shared uvec4 tile_weights[COLUMNS * STRIDE];
shared uvec4 tile_inputs[ROWS * STRIDE];

uint rows_at[OWN_ROWS];

void load_tile(uint thread, uint first_quad, uint first_group)
{
    uint quad = thread / PARTS, part = thread % PARTS, group = first_group + part / 4;
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++)
        tile_inputs[(ROWS_AT_ONCE * i + quad) * STRIDE + part] =
            Words4(p.inputs).at[4 * (group * p.n_records + rows_at[i]) + part % 4];
    Group at = group_at(first_quad + quad, min(group, count_groups() - 1)); // one past the end meets zeros
    mat4 low, high;
    weights_of(at, group_scales(at), part % 4, low, high);
    [[unroll]] for (uint column = 0; column < 4; column++)
        tile_weights[(4 * quad + column) * STRIDE + part] =
            uvec4(to_halves(transpose(low)[column]), to_halves(transpose(high)[column]));
}

// Which thread holds which sum is the driver's secret, so they leave through the weights' shared memory.
void finish_fragment(uint first_row, uint first_quad)
{
    uint scales_at = 16 * (count_groups() + count_groups() % 2) * p.n_records;
    subgroupBarrier();
    for (uint i = gl_SubgroupInvocationID; i < FRAGMENT_QUADS; i += SUBGROUP) {
        uint row = first_row + i / (N / 4);
        vec4 result = uintBitsToFloat(tile_weights[gl_SubgroupID * FRAGMENT_QUADS + i]);
        finish(row, first_quad + i % (N / 4), result * Floats(p.inputs).at[scales_at + input_of(row)]);
    }
    subgroupBarrier();
}

void main()
{
    if (!find_rows()) return;
    prepare_decoder();
    uint thread = thread_index(), first_quad = gl_WorkGroupID.y * (COLUMNS / 4);
    uint top = gl_SubgroupID % BANDS * DOWN * M, left = gl_SubgroupID / BANDS * ACROSS * N;
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) rows_at[i] = input_of(ROWS_AT_ONCE * i + thread / PARTS);
    Sums sums[DOWN * ACROSS];
    [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) sums[i] = Sums(0);

    for (uint group = 0; group < count_groups(); group += GROUPS) {
        load_tile(thread, first_quad, group);
        barrier();
        [[unroll]] for (uint part = 0; part < PARTS; part += K / 8) {
            Right weights[ACROSS];
            [[unroll]] for (uint c = 0; c < ACROSS; c++)
                coopMatLoad(weights[c], tile_weights, (left + c * N) * STRIDE + part, STRIDE, BY_COLUMNS);
            [[unroll]] for (uint r = 0; r < DOWN; r++) {
                Left inputs;
                coopMatLoad(inputs, tile_inputs, (top + r * M) * STRIDE + part, STRIDE, BY_ROWS);
                [[unroll]] for (uint c = 0; c < ACROSS; c++)
                    sums[r * ACROSS + c] = coopMatMulAdd(inputs, weights[c], sums[r * ACROSS + c]);
            }
        }
        barrier();
    }
    // Only the inner loop indexes the sums. They stay in registers that way, and finish() is compiled once.
    [[dont_unroll]] for (uint next = 0; next < DOWN * ACROSS; next++) {
        [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++)
            if (i == next) coopMatStore(sums[i], tile_weights, gl_SubgroupID * FRAGMENT_QUADS, N / 4, BY_ROWS);
        finish_fragment(top + next / ACROSS * M, first_quad + (left + next % ACROSS * N) / 4);
    }
}
