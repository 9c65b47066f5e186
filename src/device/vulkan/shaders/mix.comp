#version 450
// Sums the results of each token's experts by their weights, or takes the mean of an image's patches.
#include "common.glsl"

layout(push_constant) uniform Parameters { tk_vk_rows p; };

void main()
{
    uint i = gl_GlobalInvocationID.x, row = gl_WorkGroupID.y;
    if (i >= p.width) return;
    vec4 sum = vec4(0);
    for (uint part = 0; part < p.n_parts; part++)
        sum += (p.vector == NOWHERE ? 1 / float(p.n_parts) : Floats(p.vector).at[4 * row * p.vector_stride + part]) *
               Inputs(p.inputs).at[row * p.input_stride + part * p.run_stride + i];
    if (p.biases != NOWHERE) sum = sum * Inputs(p.biases).at[i] + Inputs(p.biases).at[p.width + i];
    Outputs(p.outputs).at[row * p.output_stride + i] = sum;
}
