// What the matmuls share: which rows a workgroup has, and where their results go. The grid's x counts tiles of rows.
layout(push_constant) uniform Parameters { tk_vk_matmul p; };
layout(constant_id = TK_VK_ROWS) const uint ROWS = 16;

uint first_row, n_rows, expert;

// False for the whole workgroup if it has none.
bool find_rows()
{
    uvec3 tile = uvec3(0, gl_WorkGroupID.x * ROWS, gl_WorkGroupID.x * ROWS + ROWS);
    if (p.tiles != NOWHERE) tile = Words4(p.tiles).at[gl_WorkGroupID.x].xyz;
    expert = tile.x;
    first_row = max(tile.y, p.first_row);
    n_rows = min(tile.z, p.end_row) - first_row;
    return int(n_rows) > 0;
}

// A row past the end stands for the last one.
uint locate(uint row, uint stride, uint part)
{
    row = first_row + min(row, n_rows - 1);
    if (p.tiles == NOWHERE) return row * stride;
    uint choice = Words(p.order).at[row];
    return choice / 256 * stride + choice % 256 * part;
}

uint input_of(uint row) { return locate(row, p.input_stride, p.input_part); }

void finish(uint row, uint quad, vec4 sums)
{
    if (row >= n_rows || 4 * quad >= p.n) return;
    if (p.bias != NOWHERE) sums += Inputs(p.bias).at[expert * p.output_part + quad];
    store(p.outputs, locate(row, p.output_stride, p.output_part) + quad, p.combination, sums);
}

#include "weights.glsl"
