#version 450
// Sums, scaled copies and gated activations that no matmul has fused.
#include "common.glsl"

layout(push_constant) uniform Parameters { tk_vk_rows p; };

void main()
{
    uint i = gl_GlobalInvocationID.x, row = gl_WorkGroupID.y;
    if (i < p.width)
        store(p.outputs, row * p.output_stride + i, p.combination,
              p.scale * Inputs(p.inputs).at[row * p.input_stride + i]);
}
