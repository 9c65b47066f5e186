#version 450
// Quantises keys and values into a Q8_0 page. A thread takes 32 dimensions of four neighbouring positions, since their
// keys share words. Those of the four that are not the span's keep their bytes.
#extension GL_EXT_shader_16bit_storage : require
#include "common.glsl"
#include "page.glsl"

layout(push_constant) uniform Parameters { tk_vk_kv_write p; };
layout(buffer_reference, buffer_reference_align = 2) writeonly buffer Halves { uint16_t at[]; };

uvec2 page;
uint head, group, first_token;
uvec4 rows;

vec4 floats_at(uint of_values, uint row, uint quad)
{
    if (row >= p.span.n_tokens || quad >= p.head_dim / 4) return vec4(0);
    uint within_row = gl_WorkGroupID.z * p.head_dim / 4 + quad;
    return of_values == 0 ? Inputs(p.keys).at[row * p.key_stride + within_row]
                          : Inputs(p.values).at[row * p.value_stride + within_row];
}

// Stores the four scales, and returns what turns floats into codes. Magnitudes are compared by their bits, so that a
// NaN wins and reaches the output.
vec4 store_scales(uint of_values)
{
    vec4 gains;
    [[unroll]] for (uint t = 0; t < 4; t++) {
        uvec4 most = uvec4(0);
        for (uint i = 0; i < 8; i++)
            most = max(most, floatBitsToUint(floats_at(of_values, rows[t], 8 * group + i)) & 0x7fffffffu);
        uint stored = nearest_halves(vec4(uintBitsToFloat(max(max(most.x, most.y), max(most.z, most.w))) / 127)).x;
        if (rows[t] < p.span.n_tokens)
            Halves(page).at[4 * head + scale_at(p.head_dim, of_values, group, first_token + t)] = uint16_t(stored);
        float scale = unpackHalf2x16(stored).x;
        gains[t] = scale > 0 ? 1 / scale : 0;
    }
    return gains;
}

uint to_bytes(vec4 x)
{
    uvec4 codes = uvec4(ivec4(clamp(roundEven(x), -127.0, 127.0))) & 255;
    return codes.x | codes.y << 8 | codes.z << 16 | codes.w << 24;
}

void main()
{
    uint position = (p.span.position / 4 + gl_WorkGroupID.x * 16 + thread_index() % 16) * 4;
    group = gl_WorkGroupID.y * 8 + thread_index() / 16;
    if (position >= p.span.position + p.span.n_tokens || 32 * group >= p.head_dim) return;
    page = page_of(p.span, position / PAGE_TOKENS);
    head = head_at(p.span, gl_WorkGroupID.z);
    first_token = position % PAGE_TOKENS;
    rows = position + uvec4(0, 1, 2, 3) - p.span.position;

    vec4 key_gains = store_scales(0), value_gains = store_scales(1);
    uint old_bytes = to_bytes(-vec4(greaterThanEqual(rows, uvec4(p.span.n_tokens))));
    for (uint quad = 8 * group; quad < min(8 * group + 8, (p.head_dim + 15) / 16 * 4); quad++) {
        mat4 keys;
        [[unroll]] for (uint t = 0; t < 4; t++) {
            keys[t] = floats_at(0, rows[t], quad) * key_gains[t];
            if (rows[t] < p.span.n_tokens)
                NewWords(page).at[2 * head + value_at(p.head_dim, first_token + t, quad)] =
                    to_bytes(floats_at(1, rows[t], quad) * value_gains[t]);
        }
        if (quad < p.head_dim / 4)
            [[unroll]] for (uint i = 0; i < 4; i++) {
                uint at = 2 * head + key_at(p.head_dim, first_token / 4, 4 * quad + i);
                NewWords(page).at[at] = NewWords(page).at[at] & old_bytes | to_bytes(transpose(keys)[i]) & ~old_bytes;
            }
    }
}
