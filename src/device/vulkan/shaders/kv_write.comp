#version 450
// Stores four dimensions of one token's key and value for each thread. Keys are written as single halves, since their
// neighbours are other tokens'.
#extension GL_EXT_shader_16bit_storage : require
#include "common.glsl"
#include "page.glsl"

layout(push_constant) uniform Parameters { tk_vk_kv_write p; };
layout(buffer_reference, buffer_reference_align = 2) writeonly buffer Halves { uint16_t at[]; };
layout(buffer_reference, buffer_reference_align = 8) writeonly buffer Halves4 { uvec2 at[]; };

void main()
{
    uint row = gl_WorkGroupID.x * 16 + thread_index() % 16, quad = gl_WorkGroupID.y * 8 + thread_index() / 16;
    if (row >= p.span.n_tokens || quad >= (p.head_dim + 15) / 16 * 4) return;
    uvec2 page = page_of(p.span, (p.span.position + row) / PAGE_TOKENS);
    uint token = (p.span.position + row) % PAGE_TOKENS, head = head_at(p.span, gl_WorkGroupID.z);

    vec4 value = vec4(0);
    if (quad < p.head_dim / 4) {
        uint within_row = gl_WorkGroupID.z * p.head_dim / 4 + quad;
        uvec2 key = nearest_halves(Inputs(p.keys).at[row * p.key_stride + within_row]);
        value = Inputs(p.values).at[row * p.value_stride + within_row];
        [[unroll]] for (uint i = 0; i < 4; i++)
            Halves(page).at[(head + key_at(p.head_dim, token / 4, 4 * quad + i)) * 4 + token % 4] =
                uint16_t(key[i / 2] >> i % 2 * 16);
    }
    Halves4(page).at[head + value_at(p.head_dim, token, quad)] = nearest_halves(value);
}
