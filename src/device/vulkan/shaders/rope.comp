#version 450
// Rotates one pair for each thread. The angles are the host's, since a GPU's sine is poor at large positions.
#include "common.glsl"

layout(push_constant) uniform Parameters { tk_vk_rope p; };

void main()
{
    uint row = gl_WorkGroupID.y, pairs = p.dims / 2;
    uint head = gl_GlobalInvocationID.x / pairs, pair = gl_GlobalInvocationID.x % pairs;
    if (head >= p.n_heads) return;
    uint i = p.adjacent != 0 ? 2 * pair : pair, j = p.adjacent != 0 ? i + 1 : i + pairs;
    uint at = row * p.stride + head * p.head_dim, table = row * 2 * p.dims;
    float cosine = Floats(p.rotations).at[table + j], sine = Floats(p.rotations).at[table + p.dims + j];
    float first = Floats(p.rows).at[at + i], second = Floats(p.rows).at[at + j];
    Floats(p.rows).at[at + i] = first * cosine - second * sine;
    Floats(p.rows).at[at + j] = second * cosine + first * sine;
}
