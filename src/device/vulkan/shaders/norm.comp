#version 450
// RMS norm, or with biases LayerNorm. A workgroup takes one run of `width` within a row. The runs share their
// gains, unless `vector_stride` sets them apart.
#include "common.glsl"
#include "sum.glsl"

layout(push_constant) uniform Parameters { tk_vk_rows p; };

vec4 inputs_at(uint i)
{
    return Outputs(p.inputs).at[gl_WorkGroupID.y * p.input_stride + gl_WorkGroupID.x * p.width + i];
}

void main()
{
    float mean = 0, squares = 0;
    if (p.biases != NOWHERE) {
        for (uint i = thread_index(); i < p.width; i += THREADS) mean += dot(inputs_at(i), vec4(1));
        mean = workgroup_sum(mean) / float(4 * p.width);
        barrier();
    }
    for (uint i = thread_index(); i < p.width; i += THREADS) {
        vec4 deviations = inputs_at(i) - mean;
        squares += dot(deviations, deviations);
    }
    float gain = inversesqrt(workgroup_sum(squares) / float(4 * p.width) + p.epsilon);
    for (uint i = thread_index(); i < p.width; i += THREADS) {
        vec4 result = (inputs_at(i) - mean) * gain * Inputs(p.vector).at[gl_WorkGroupID.x * p.vector_stride + i];
        if (p.biases != NOWHERE) result += Inputs(p.biases).at[i];
        Outputs(p.outputs).at[gl_WorkGroupID.y * p.output_stride + gl_WorkGroupID.x * p.width + i] = result;
    }
}
