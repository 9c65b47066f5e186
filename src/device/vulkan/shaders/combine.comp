#version 450
// Sums, copies and activations that no matmul has fused.
#include "common.glsl"

layout(push_constant) uniform Parameters { tk_vk_rows p; };

// The normal distribution's tail is Abramowitz and Stegun's 26.2.17, which is within 7.5e-8.
vec4 gelu(vec4 x)
{
    vec4 t = 1 / (1 + 0.2316419 * abs(x));
    vec4 series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
    vec4 tail = 0.3989422804 * exp(-0.5 * x * x) * series;
    return x * mix(1 - tail, tail, lessThan(x, vec4(0)));
}

void main()
{
    uint i = gl_GlobalInvocationID.x, row = gl_WorkGroupID.y, first = row * p.input_stride;
    if (i >= p.width) return;
    vec4 x = p.run == 0 ? Outputs(p.inputs).at[first].xxxx
                        : Outputs(p.inputs).at[first + i / p.run * p.run_stride + i % p.run];
    uint at = row * p.output_stride + i;
    if (p.combination == TK_VK_GELU)
        Outputs(p.outputs).at[at] = gelu(x);
    else if (p.combination == TK_VK_GELU_TANH)
        Outputs(p.outputs).at[at] = combine(TK_VK_GEGLU, x, vec4(1));
    else if (p.combination == TK_VK_CLAMP)
        Outputs(p.outputs).at[at] = clamp(x, p.low, p.high);
    else if (p.combination == TK_VK_SOFT_CAP)
        Outputs(p.outputs).at[at] = soft_cap(x, p.scale);
    else
        store(p.outputs, at, p.combination, p.scale * x);
}
