// Reads the CPU's packed weights (kernel/layout.h). A thread takes a quad, four neighbouring columns, since a panel
// keeps their words side by side: every load is then 16 bytes, and every vector component below is a column.
//
// A group is 32 inputs. Its part j (0 to 3) is inputs 4j to 4j + 3 ("low") and the four 16 later ("high"), because
// most types keep those in one word. In every quantised type, a weight is scale * code + offset.
//
// A new layout needs a name in interface.h, a row in pipelines.c, and a case each in codes_of() and scales_of().

layout(constant_id = TK_VK_DECODER) const uint DECODER = TK_VK_Q4_0;
layout(constant_id = TK_VK_BLOCK_INPUTS) const uint BLOCK_INPUTS = 32;
layout(constant_id = TK_VK_BLOCK_BYTES) const uint BLOCK_BYTES = 18;
layout(constant_id = TK_VK_BLOCK_HEAD_BYTES) const uint HEAD_BYTES = 2;
layout(constant_id = TK_VK_BLOCK_WORDS_AT) const uint WORDS_AT = 2;
layout(constant_id = TK_VK_SUB_BLOCK) const uint SUB_BLOCK = 0;
layout(constant_id = TK_VK_FLUSHES_HALVES) const bool FLUSHES_HALVES = false;

const bool IS_FLOAT = BLOCK_INPUTS == 1;
const uint BLOCK_GROUPS = (BLOCK_INPUTS + 31) / 32;
const bool HAS_LEVELS = DECODER == TK_VK_IQ4_NL || DECODER == TK_VK_IQ4_XS || DECODER == TK_VK_MXFP4;
const bool HAS_SIGNED_CODES = HAS_LEVELS || DECODER == TK_VK_Q8_0 || DECODER == TK_VK_CODEBOOK;
const bool HALVES_DIFFER = SUB_BLOCK == 16;

shared uint level_pairs[HAS_LEVELS ? 256 : 1];

void prepare_decoder()
{
    if (!HAS_LEVELS) return;
    [[unroll]] for (uint i = 0; i < 256; i += THREADS)
        level_pairs[i + thread_index()] = Words(p.table).at[i + thread_index()];
    barrier();
}

struct Group {
    tk_vk_address halves, words; // the quad's first of each in the block
    uint g;                      // within the block; for floats, within the row
};

uint count_groups() { return (p.k + 31) / 32; }

// A quad past the end stands for the last one.
Group group_at(uint quad, uint group)
{
    quad = min(quad, (p.n - 1) / 4);
    uint block = expert * p.expert_stride + quad / 4 * p.panel_stride;
    if (!IS_FLOAT) block += group / BLOCK_GROUPS * BLOCK_BYTES;
    return Group(advance(p.weights, 16 * block + quad % 4 * (HEAD_BYTES == 1 ? 4 : 8)),
                 advance(p.weights, 16 * (block + quad % 4)), IS_FLOAT ? group : group % BLOCK_GROUPS);
}

// An offset in the file's block comes in two parts: one that varies with the group, and one that should be constant.
uvec4 word(Group at, uint varying_offset, uint offset)
{
    return Words4(advance(at.words, 16 * varying_offset)).at[HEAD_BYTES + offset - WORDS_AT];
}

uvec4 word(Group at, uint offset) { return word(at, 0, offset); }

// Of byte `index` of the field at `offset`.
uvec4 bits(Group at, uint offset, uint index, uint first, uint count)
{
    return bitfieldExtract(word(at, index & ~3u, offset), int(index % 4 * 8 + first), int(count));
}

uvec4 bits_of_each_byte(uvec4 words, uint first, uint count)
{
    return words >> first & ((1u << count) - 1) * 0x01010101u;
}

uvec2 packed_halves(Group at, uint index) { return Words2(at.halves).at[index * 4]; }
uvec4 widen(uvec2 halves) { return uvec4(halves.x & 0xffff, halves.x >> 16, halves.y & 0xffff, halves.y >> 16); }

// Most of a Q6_K matrix's scales are subnormal, and one that is read as zero takes its whole block with it.
vec4 scales_from(uvec2 halves)
{
    if (!FLUSHES_HALVES) return unpack_halves(halves);
    uvec4 each = widen(halves);
    vec4 subnormal = uintBitsToFloat(floatBitsToUint(vec4(each & 0x3ff) / 16777216) | (each & 0x8000) << 16);
    return mix(unpack_halves(halves), subnormal, equal(each & 0x7c00, uvec4(0)));
}

vec4 half_field(Group at, uint index) { return scales_from(packed_halves(at, index)); }

#include "codebook.glsl"

// The K types' codes of inputs l to l + 3.
uvec4 k_codes(Group at, uint l)
{
    uint g = at.g;
    if (DECODER == TK_VK_Q2_K) return bits_of_each_byte(word(at, g / 4 * 32, 16 + l), g % 4 * 2, 2);
    if (DECODER == TK_VK_Q3_K)
        return bits_of_each_byte(word(at, g / 4 * 32, 32 + l), g % 4 * 2, 2) |
               bits_of_each_byte(word(at, l), g, 1) << 2;
    if (DECODER == TK_VK_Q4_K) return bits_of_each_byte(word(at, g / 2 * 32, 16 + l), g % 2 * 4, 4);
    if (DECODER == TK_VK_Q5_K)
        return bits_of_each_byte(word(at, g / 2 * 32, 48 + l), g % 2 * 4, 4) |
               bits_of_each_byte(word(at, 16 + l), g, 1) << 4;
    return bits_of_each_byte(word(at, g / 4 * 64 + g % 2 * 32, l), g / 2 % 2 * 4, 4) |
           bits_of_each_byte(word(at, g / 4 * 32, 128 + l), g % 4 * 2, 2) << 4;
}

// A byte's entry has the level of its low nibble, and 16 bits further that of its high one.
void look_up(uvec4 nibbles, out uvec4 low, out uvec4 high)
{
    [[unroll]] for (uint column = 0; column < 4; column++) {
        uint bytes = nibbles[column];
        uint first = level_pairs[bytes & 255] | level_pairs[bytes >> 8 & 255] << 8;
        uint second = level_pairs[bytes >> 16 & 255] | level_pairs[bytes >> 24] << 8;
        low[column] = first & 0xffff | second << 16;
        high[column] = first >> 16 | second & 0xffff0000u;
    }
}

// Four codes to a word, as the dot-product instruction takes them.
void codes_of(Group at, uint j, out uvec4 low, out uvec4 high)
{
    if (DECODER == TK_VK_Q8_0) {
        low = word(at, 2 + 4 * j);
        high = word(at, 18 + 4 * j);
    } else if (DECODER == TK_VK_CODEBOOK) {
        low = codebook_codes(at, j);
        high = codebook_codes(at, 4 + j);
    } else if (BLOCK_INPUTS == 256 && !HAS_LEVELS) {
        low = k_codes(at, 4 * j);
        high = k_codes(at, 16 + 4 * j);
    } else {
        uvec4 nibbles = word(at, 16 * at.g, BLOCK_BYTES - BLOCK_INPUTS / 2 + 4 * j);
        low = nibbles & 0x0f0f0f0fu;
        high = nibbles >> 4 & 0x0f0f0f0fu;
        if (DECODER == TK_VK_Q5_0 || DECODER == TK_VK_Q5_1) {
            uvec4 fifth = word(at, WORDS_AT) >> j;
            low |= fifth << 4 & 0x10101010u;
            high |= fifth & 0x10101010u;
        } else if (HAS_LEVELS) {
            look_up(nibbles, low, high);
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
    if (DECODER == TK_VK_CODEBOOK) return Scales(codebook_scale(at, which), vec4(0));
    if (DECODER == TK_VK_MXFP4) { // 2^(exponent - 128), or zero where that is subnormal
        uvec4 exponents = uvec4(Words(at.halves).at[0]) >> uvec4(0, 8, 16, 24) & 255;
        return Scales(uintBitsToFloat(max(exponents, 1) - 1 << 23), vec4(0));
    }
    vec4 scale = half_field(at, 0);
    uint g = at.g, s = 2 * g + which;
    if (DECODER == TK_VK_Q4_0) return Scales(scale, -8 * scale);
    if (DECODER == TK_VK_Q5_0) return Scales(scale, -16 * scale);
    if (DECODER == TK_VK_Q4_1 || DECODER == TK_VK_Q5_1) return Scales(scale, half_field(at, 1));
    if (DECODER == TK_VK_AWQ) return Scales(scale, -half_field(at, 1) * scale);
    if (DECODER == TK_VK_Q2_K) {
        uvec4 both = bits(at, 0, s, 0, 8);
        return Scales(scale * vec4(both & 15), -half_field(at, 1) * vec4(both >> 4));
    }
    if (DECODER == TK_VK_Q3_K) {
        scale *= vec4(bits(at, 96, s % 8, s / 8 * 4, 4) | bits(at, 104, s % 4, s / 4 * 2, 2) << 4) - 32;
        return Scales(scale, -4 * scale);
    }
    if (DECODER == TK_VK_Q4_K || DECODER == TK_VK_Q5_K) {
        // The first four groups have six bits in a row. The others have four in the third word, and two beside those.
        uint byte = g % 4 * 8, late = g / 4, top = byte + 4 + 2 * late;
        uvec4 a = word(at, 4), b = word(at, 8);
        uvec4 sub_scale = bitfieldExtract(word(at, 8 * late, 4), int(byte), 4) | bitfieldExtract(a, int(top), 2) << 4;
        uvec4 sub_minimum =
            bitfieldExtract(word(at, 4 * late, 8), int(byte + 4 * late), 4) | bitfieldExtract(b, int(top), 2) << 4;
        return Scales(scale * vec4(sub_scale), -half_field(at, 1) * vec4(sub_minimum));
    }
    if (DECODER == TK_VK_Q6_K) {
        scale *= vec4(bits(at, 192, s, 0, 8) ^ 128) - 128;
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
    uint within = min(32 * at.g + first, p.k - 4);
    at.words = advance(at.words, 64 * within);
    at.halves = advance(at.halves, 32 * within);
    mat4 floats;
    [[unroll]] for (int i = 0; i < 4; i++)
        if (DECODER == TK_VK_F32)
            floats[i] = uintBitsToFloat(word(at, 4 * i));
        else if (DECODER == TK_VK_F16)
            floats[i] = unpack_halves(packed_halves(at, i));
        else
            floats[i] = uintBitsToFloat(widen(packed_halves(at, i)) << 16);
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

struct GroupScales {
    Scales low, high;
};

GroupScales group_scales(Group at)
{
    Scales low = scales_of(at, 0);
    return GroupScales(low, HALVES_DIFFER ? scales_of(at, 1) : low);
}

void weights_of(Group at, GroupScales scales, uint j, out mat4 low, out mat4 high)
{
    values_of(at, j, low, high);
    if (IS_FLOAT) return;
    [[unroll]] for (int i = 0; i < 4; i++) {
        low[i] = fma(low[i], scales.low.scale, scales.low.offset);
        high[i] = fma(high[i], scales.high.scale, scales.high.offset);
    }
}

// Four of a group's float inputs. `row_at` is from input_of().
vec4 inputs_at(uint row_at, uint group, uint quad)
{
    if (IS_FLOAT && 8 * group + quad >= p.k / 4) return vec4(0);
    return Inputs(advance(p.inputs, 16 * (row_at + 8 * group))).at[quad];
}
