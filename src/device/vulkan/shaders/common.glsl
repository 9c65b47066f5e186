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
layout(buffer_reference, buffer_reference_align = 4) readonly buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 16) writeonly buffer NewWords4 { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer NewWords { uint at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };

const uint THREADS = TK_VK_THREADS;
const tk_vk_address NOWHERE = tk_vk_address(0);
const float LARGEST_HALF = 65504;

#ifdef SUBGROUPS
layout(constant_id = TK_VK_SUBGROUP) const uint SUBGROUP = 32;
uint thread_index() { return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID; }
#else
uint thread_index() { return gl_LocalInvocationID.x; }
#endif

vec4 unpack_halves(uvec2 bits) { return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)); }

// packHalf2x16 may truncate, so the 13 bits that it drops are rounded first. A NaN is left alone.
uvec2 nearest_halves(vec4 x)
{
    uvec4 bits = floatBitsToUint(x);
    x = mix(x, uintBitsToFloat(bits + 0xfff + (bits >> 13 & 1) & ~0x1fffu), lessThan(bits << 1, uvec4(0xff000000u)));
    return uvec2(packHalf2x16(x.xy), packHalf2x16(x.zw));
}

// Indexes are 32 bits and may wrap, so a compiler folds constant ones into a load only if they count from an address.
tk_vk_address advance(tk_vk_address address, uint bytes)
{
    uint carry, low = uaddCarry(address.x, bytes, carry);
    return tk_vk_address(low, address.y + carry);
}

vec4 sigmoid(vec4 x) { return 1 / (1 + exp(min(-x, 80.0))); }
float sigmoid(float x) { return sigmoid(vec4(x)).x; }

// Clamped, since some drivers' tanh overflows into NaN.
vec4 soft_cap(vec4 x, float cap) { return cap * tanh(clamp(x / cap, -10.0, 10.0)); }

// GELU's tanh form is x * sigmoid(2u). The clamped SwiGLU's constants are those of model/op.h.
vec4 combine(uint combination, vec4 held, vec4 result)
{
    if (combination == TK_VK_ADD) return held + result;
    vec4 exponent = held;
    if (combination == TK_VK_GEGLU) {
        exponent = 1.5957691216 * (held + 0.044715 * held * held * held);
    } else if (combination == TK_VK_CLAMPED_SWIGLU) {
        held = min(held, 7.0);
        exponent = 1.702 * held;
        result = clamp(result, -7.0, 7.0) + 1;
    } else if (combination == TK_VK_SIGMOID_GATE) {
        exponent = result;
        result = vec4(1);
    }
    return held * sigmoid(exponent) * result;
}

void store(tk_vk_address rows, uint index, uint combination, vec4 result)
{
    if (combination != TK_VK_STORE) result = combine(combination, Outputs(rows).at[index], result);
    Outputs(rows).at[index] = result;
}
