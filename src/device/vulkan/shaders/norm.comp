#version 450
// RMS norm. A workgroup takes one run of `width` within a row.
#include "common.glsl"

layout(push_constant) uniform Parameters { tk_vk_rows p; };

shared float parts[THREADS];

float workgroup_sum(float value)
{
#ifdef SUBGROUPS
    const uint PARTS = THREADS / SUBGROUP;
    value = subgroupAdd(value);
    if (gl_SubgroupInvocationID == 0) parts[gl_SubgroupID] = value;
#else
    const uint PARTS = 16;
    parts[thread_index()] = value;
    barrier();
    if (thread_index() < PARTS) {
        for (uint i = thread_index() + PARTS; i < THREADS; i += PARTS) value += parts[i];
        parts[thread_index()] = value;
    }
#endif
    barrier();
    float sum = 0;
    for (uint i = 0; i < PARTS; i++) sum += parts[i];
    return sum;
}

void main()
{
    uint row = gl_WorkGroupID.y, run = gl_WorkGroupID.x * p.width;
    float squares = 0;
    for (uint i = thread_index(); i < p.width; i += THREADS) {
        vec4 inputs = Outputs(p.inputs).at[row * p.input_stride + run + i];
        squares += dot(inputs, inputs);
    }
    float gain = inversesqrt(workgroup_sum(squares) / float(4 * p.width) + p.epsilon);
    for (uint i = thread_index(); i < p.width; i += THREADS)
        Outputs(p.outputs).at[row * p.output_stride + run + i] =
            Outputs(p.inputs).at[row * p.input_stride + run + i] * gain * Inputs(p.vector).at[i];
}
