// What every shader starts with: memory by address, the workgroup, and the activations.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#ifdef SUBGROUPS
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif

#include "interface.h"

layout(local_size_x = TK_VK_THREADS) in;

layout(buffer_reference, buffer_reference_align = 16) readonly buffer Inputs { vec4 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Outputs { vec4 at[]; };
layout(buffer_reference, buffer_reference_align = 16) readonly buffer Words4 { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Words2 { uvec2 at[]; };

const uint THREADS = TK_VK_THREADS;

#ifdef SUBGROUPS
layout(constant_id = TK_VK_SUBGROUP) const uint SUBGROUP = 32;
uint thread_index() { return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID; }
#else
uint thread_index() { return gl_LocalInvocationID.x; }
#endif

vec4 unpack_halves(uvec2 bits) { return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)); }

// GELU's tanh form is x * sigmoid(2u). Written so it cannot overflow into NaN, as some drivers' tanh does.
vec4 combine(uint combination, vec4 held, vec4 result)
{
    if (combination == TK_VK_ADD) return held + result;
    vec4 exponent = combination == TK_VK_SWIGLU ? held : 1.5957691216 * (held + 0.044715 * held * held * held);
    return held / (1.0 + exp(min(-exponent, 80.0))) * result;
}

// What a head's sink adds to the total of a softmax.
float sink_weight(tk_vk_address sinks, uint head, float largest)
{
    return sinks == tk_vk_address(0) ? 0.0 : exp(min(Inputs(sinks).at[head / 4][head % 4] - largest, 80.0));
}

void store(tk_vk_address rows, uint index, uint combination, vec4 result)
{
    if (combination != TK_VK_STORE) result = combine(combination, Outputs(rows).at[index], result);
    Outputs(rows).at[index] = result;
}
