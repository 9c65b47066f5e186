// Reads the CPU's packed weights (kernel/layout.h). A thread takes a quad, four neighbouring columns, since a panel
// keeps their words side by side: every load is then 16 bytes, and every vector component below is a column.
//
// A group is 32 inputs. Its part j (0 to 3) is inputs 4j to 4j + 3 ("low") and the four 16 later ("high"), because
// most types keep those in one word. In every quantised type, a weight is scale * code + offset.
//
// A new layout needs a name in interface.h, a row in pipelines.c, and a case each in codes_of() and scales_of().

layout(push_constant) uniform Parameters { tk_vk_matmul p; };

layout(constant_id = TK_VK_DECODER) const uint DECODER = TK_VK_Q4_0;
layout(constant_id = TK_VK_BLOCK_INPUTS) const uint BLOCK_INPUTS = 32;
layout(constant_id = TK_VK_BLOCK_BYTES) const uint BLOCK_BYTES = 18;
layout(constant_id = TK_VK_BLOCK_HALVES) const uint BLOCK_HALVES = 1;
layout(constant_id = TK_VK_BLOCK_WORDS_AT) const uint WORDS_AT = 2;

const bool IS_FLOAT = BLOCK_INPUTS == 1;
const bool IS_IQ4 = DECODER == TK_VK_IQ4_NL || DECODER == TK_VK_IQ4_XS;
const bool HAS_SIGNED_CODES = IS_IQ4 || DECODER == TK_VK_Q8_0;
const bool HALVES_DIFFER = DECODER == TK_VK_Q2_K || DECODER == TK_VK_Q3_K || DECODER == TK_VK_Q6_K;

shared uint iq4_values[16];

void prepare_decoder()
{
    if (!IS_IQ4) return;
    const int values[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    if (thread_index() < 16) iq4_values[thread_index()] = uint(values[thread_index()]) & 0xff;
    barrier();
}

struct Group {
    uint block; // in units of 16 bytes
    uint quad;  // within the panel
    uint g;     // within the block; for floats, within the row
};

uint count_groups() { return (p.k + 31) / 32; }

// A quad past the end stands for the last one.
Group group_at(uint quad, uint group)
{
    quad = min(quad, (p.n - 1) / 4);
    uint block = quad / 4 * p.panel_stride + group * 32 / BLOCK_INPUTS * BLOCK_BYTES;
    return Group(block, quad % 4, IS_FLOAT ? group : group * 32 % BLOCK_INPUTS / 32);
}

// These take offsets in the file's block.
uvec4 word(Group at, uint offset)
{
    return Words4(p.weights).at[at.block + 2 * BLOCK_HALVES + offset - WORDS_AT + at.quad];
}

uvec4 bits(Group at, uint offset, uint first, uint count)
{
    return word(at, offset & ~3u) >> (offset % 4 * 8 + first) & (1u << count) - 1;
}

uvec4 bits_of_each_byte(Group at, uint offset, uint first, uint count)
{
    return word(at, offset) >> first & ((1u << count) - 1) * 0x01010101u;
}

uvec2 packed_halves(Group at, uint index) { return Words2(p.weights).at[at.block * 2 + index * 4 + at.quad]; }
vec4 half_field(Group at, uint index) { return unpack_halves(packed_halves(at, index)); }
uvec4 widen(uvec2 halves) { return uvec4(halves.x & 0xffff, halves.x >> 16, halves.y & 0xffff, halves.y >> 16); }

// The K types' codes of inputs l to l + 3.
uvec4 k_codes(Group at, uint l)
{
    uint g = at.g;
    if (DECODER == TK_VK_Q2_K) return bits_of_each_byte(at, 16 + g / 4 * 32 + l, g % 4 * 2, 2);
    if (DECODER == TK_VK_Q3_K)
        return bits_of_each_byte(at, 32 + g / 4 * 32 + l, g % 4 * 2, 2) | bits_of_each_byte(at, l, g, 1) << 2;
    if (DECODER == TK_VK_Q4_K) return bits_of_each_byte(at, 16 + g / 2 * 32 + l, g % 2 * 4, 4);
    if (DECODER == TK_VK_Q5_K)
        return bits_of_each_byte(at, 48 + g / 2 * 32 + l, g % 2 * 4, 4) | bits_of_each_byte(at, 16 + l, g, 1) << 4;
    return bits_of_each_byte(at, g / 4 * 64 + g % 2 * 32 + l, g / 2 % 2 * 4, 4) |
           bits_of_each_byte(at, 128 + g / 4 * 32 + l, g % 4 * 2, 2) << 4;
}

uvec4 look_up(uvec4 indexes)
{
    uvec4 values = uvec4(0);
    [[unroll]] for (uint column = 0; column < 4; column++)
        [[unroll]] for (uint shift = 0; shift < 32; shift += 8)
            values[column] |= iq4_values[indexes[column] >> shift & 15] << shift;
    return values;
}

// Four codes to a word, as the dot-product instruction takes them.
void codes_of(Group at, uint j, out uvec4 low, out uvec4 high)
{
    if (DECODER == TK_VK_Q8_0) {
        low = word(at, 2 + 4 * j);
        high = word(at, 18 + 4 * j);
    } else if (BLOCK_INPUTS == 256 && !IS_IQ4) {
        low = k_codes(at, 4 * j);
        high = k_codes(at, 16 + 4 * j);
    } else {
        uvec4 nibbles = word(at, BLOCK_BYTES - BLOCK_INPUTS / 2 + 16 * at.g + 4 * j);
        low = nibbles & 0x0f0f0f0fu;
        high = nibbles >> 4 & 0x0f0f0f0fu;
        if (DECODER == TK_VK_Q5_0 || DECODER == TK_VK_Q5_1) {
            uvec4 fifth = word(at, WORDS_AT) >> j;
            low |= fifth << 4 & 0x10101010u;
            high |= fifth & 0x10101010u;
        } else if (IS_IQ4) {
            low = look_up(low);
            high = look_up(high);
        }
    }
}

struct Scales {
    vec4 scale, offset;
};

// Of the group's low (0) or high (1) sixteen inputs.
Scales scales_of(Group at, uint which)
{
    if (IS_FLOAT) return Scales(vec4(1), vec4(0));
    vec4 scale = half_field(at, 0);
    uint g = at.g, s = 2 * g + which;
    if (DECODER == TK_VK_Q4_0) return Scales(scale, -8 * scale);
    if (DECODER == TK_VK_Q5_0) return Scales(scale, -16 * scale);
    if (DECODER == TK_VK_Q4_1 || DECODER == TK_VK_Q5_1) return Scales(scale, half_field(at, 1));
    if (DECODER == TK_VK_AWQ) return Scales(scale, -half_field(at, 1) * scale);
    if (DECODER == TK_VK_Q2_K) {
        uvec4 both = bits(at, s, 0, 8);
        return Scales(scale * vec4(both & 15), -half_field(at, 1) * vec4(both >> 4));
    }
    if (DECODER == TK_VK_Q3_K) {
        scale *= vec4(bits(at, 96 + s % 8, s / 8 * 4, 4) | bits(at, 104 + s % 4, s / 4 * 2, 2) << 4) - 32;
        return Scales(scale, -4 * scale);
    }
    if (DECODER == TK_VK_Q4_K || DECODER == TK_VK_Q5_K) {
        uvec4 a = word(at, 4) >> g % 4 * 8, b = word(at, 8) >> g % 4 * 8, c = word(at, 12) >> g % 4 * 8;
        uvec4 sub_scale = g < 4 ? a & 63 : (c & 15) | (a >> 2 & 48);
        uvec4 sub_minimum = g < 4 ? b & 63 : (c >> 4 & 15) | (b >> 2 & 48);
        return Scales(scale * vec4(sub_scale), -half_field(at, 1) * vec4(sub_minimum));
    }
    if (DECODER == TK_VK_Q6_K) {
        scale *= vec4(bits(at, 192 + s, 0, 8) ^ 128) - 128;
        return Scales(scale, -32 * scale);
    }
    if (DECODER == TK_VK_IQ4_XS)
        scale *= vec4((word(at, 4) >> 4 * g & 15) | (widen(packed_halves(at, 1)) >> 2 * g & 3) << 4) - 32;
    return Scales(scale, vec4(0));
}

mat4 codes_to_floats(uvec4 codes)
{
    mat4 floats;
    [[unroll]] for (int i = 0; i < 4; i++)
        floats[i] = HAS_SIGNED_CODES ? vec4(bitfieldExtract(ivec4(codes), 8 * i, 8)) : vec4(codes >> 8 * i & 255);
    return floats;
}

// A float row may end within a group. Its last weights are then read again, to meet inputs of zero.
mat4 float_weights(Group at, uint first)
{
    int within = int(min(32 * at.g + first, p.k - 4) - 32 * at.g);
    mat4 floats;
    [[unroll]] for (int i = 0; i < 4; i++)
        if (DECODER == TK_VK_F32)
            floats[i] = uintBitsToFloat(word(at, 4 * (within + i)));
        else if (DECODER == TK_VK_F16)
            floats[i] = half_field(at, within + i);
        else
            floats[i] = uintBitsToFloat(widen(packed_halves(at, within + i)) << 16);
    return floats;
}

// Before scaling. The matrices take four inputs to four columns.
void values_of(Group at, uint j, out mat4 low, out mat4 high)
{
    if (IS_FLOAT) {
        low = float_weights(at, 4 * j);
        high = float_weights(at, 16 + 4 * j);
    } else {
        uvec4 low_codes, high_codes;
        codes_of(at, j, low_codes, high_codes);
        low = codes_to_floats(low_codes);
        high = codes_to_floats(high_codes);
    }
}

void weights_of(Group at, uint j, out mat4 low, out mat4 high)
{
    values_of(at, j, low, high);
    if (IS_FLOAT) return;
    Scales first = scales_of(at, 0), second = HALVES_DIFFER ? scales_of(at, 1) : first;
    [[unroll]] for (int i = 0; i < 4; i++) {
        low[i] = fma(low[i], first.scale, first.offset);
        high[i] = fma(high[i], second.scale, second.offset);
    }
}

// A row past the end stands for the last one.
vec4 inputs_at(uint row, uint index)
{
    if (IS_FLOAT && index >= p.k / 4) return vec4(0);
    return Inputs(p.inputs).at[min(row, p.m - 1) * p.input_stride + index];
}

void finish(uint row, uint quad, vec4 sums)
{
    if (row >= p.m || 4 * quad >= p.n) return;
    if (p.bias != uvec2(0)) sums += Inputs(p.bias).at[quad];
    store(p.outputs, row * p.output_stride + quad, p.combination, sums);
}
