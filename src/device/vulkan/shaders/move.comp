#version 450
// Moves rows towards the front of their buffer. The two ranges may overlap, so a thread takes a column, in order.
#include "common.glsl"

layout(push_constant) uniform Parameters { tk_vk_rows p; };

void main()
{
    uint i = gl_GlobalInvocationID.x;
    for (uint row = 0; i < p.width && row < p.m; row++)
        Outputs(p.outputs).at[row * p.output_stride + i] = Outputs(p.inputs).at[row * p.input_stride + i];
}
