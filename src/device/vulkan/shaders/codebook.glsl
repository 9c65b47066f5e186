// The IQ1, IQ2 and IQ3 types, by kernel/codebook/fields.h. A run is 8 inputs, so a group has four. The table has a
// word of positive levels for each four inputs of an entry. In IQ1 they are signed, and the shift bit selects a half.
layout(constant_id = TK_VK_UNIT) const float UNIT = 1;
layout(constant_id = TK_VK_ENTRIES_IN_RUN) const uint ENTRIES_IN_RUN = 1;
layout(constant_id = TK_VK_FIELDS + 0) const uint LOW_FIRST = 0;
layout(constant_id = TK_VK_FIELDS + 1) const uint LOW_STEP = 0;
layout(constant_id = TK_VK_FIELDS + 2) const uint LOW_STEP_OF_FOUR = 0;
layout(constant_id = TK_VK_FIELDS + 3) const uint LOW_WIDTH = 0;
layout(constant_id = TK_VK_FIELDS + 4) const uint HIGH_FIRST = 0;
layout(constant_id = TK_VK_FIELDS + 5) const uint HIGH_STEP = 0;
layout(constant_id = TK_VK_FIELDS + 6) const uint HIGH_STEP_OF_FOUR = 0;
layout(constant_id = TK_VK_FIELDS + 7) const uint HIGH_WIDTH = 0;
layout(constant_id = TK_VK_FIELDS + 8) const uint SIGN_FIRST = 0;
layout(constant_id = TK_VK_FIELDS + 9) const uint SIGN_STEP = 0;
layout(constant_id = TK_VK_FIELDS + 10) const uint SIGN_STEP_OF_FOUR = 0;
layout(constant_id = TK_VK_FIELDS + 11) const uint SIGN_WIDTH = 0;
layout(constant_id = TK_VK_FIELDS + 12) const uint SCALE_FIRST = 0;
layout(constant_id = TK_VK_FIELDS + 13) const uint SCALE_STEP = 0;
layout(constant_id = TK_VK_FIELDS + 14) const uint SCALE_STEP_OF_FOUR = 0;
layout(constant_id = TK_VK_FIELDS + 15) const uint SCALE_WIDTH = 0;

#define FIELDS(NAME) uvec4(NAME##_FIRST, NAME##_STEP, NAME##_STEP_OF_FOUR, NAME##_WIDTH)

// Field `i` of four neighbours. Their word is found in two parts, so that those which share it load it once.
uvec4 field(Group at, uvec4 fields, uint four, uint i)
{
    if (fields.w == 0) return uvec4(0);
    uint first = fields.x - 8 * WORDS_AT + four * fields.z, further = i * fields.y;
    return bitfieldExtract(word(at, first / 32 * 4, WORDS_AT + further / 32 * 4), int(first % 32 + further % 32),
                           int(fields.w));
}

// Of the group's inputs 4 * quad to 4 * quad + 3.
uvec4 codebook_codes(Group at, uint quad)
{
    uint four = ENTRIES_IN_RUN == 1 ? at.g : 2 * at.g + quad / 4, i = ENTRIES_IN_RUN == 1 ? quad / 2 : quad % 4;
    uvec4 entries = field(at, FIELDS(LOW), four, i) | field(at, FIELDS(HIGH), four, i) << 8;
    uvec4 signs = field(at, FIELDS(SIGN), at.g, quad / 2), levels;
    if (SIGN_WIDTH == 1) entries |= signs << 8 + HIGH_WIDTH;
    [[unroll]] for (uint column = 0; column < 4; column++)
        levels[column] = ENTRIES_IN_RUN == 1 ? Words2(advance(p.table, 8 * entries[column])).at[0][quad % 2]
                                             : Words(advance(p.table, 4 * entries[column])).at[0];
    if (SIGN_WIDTH == 1) return levels;
    if (SIGN_WIDTH == 7) signs |= uvec4(bitCount(signs)) << 7;
    // No level is zero, so negating a byte never carries.
    uvec4 ones = bitfieldExtract(signs, int(quad % 2 * 4), 4) * 0x204081u & 0x01010101u;
    return (levels ^ (ones << 8) - ones) + ones;
}

vec4 codebook_scale(Group at, uint which)
{
    uint s = HALVES_DIFFER ? 2 * at.g + which : at.g;
    vec4 sub_scale = vec4(2 * field(at, FIELDS(SCALE), s / 4, s % 4) + 1) * UNIT;
    if (HEAD_BYTES != 0) return half_field(at, 0) * sub_scale;
    // IQ1_M's scale is the top nibbles of its last four halves.
    uvec4 nibbles = word(at, BLOCK_BYTES - 8) >> 12 & 0x000f000fu | word(at, BLOCK_BYTES - 4) >> 4 & 0x0f000f00u;
    uvec4 halves = (nibbles | nibbles >> 12) & 0xffff;
    return scales_from(halves.xz | halves.yw << 16) * sub_scale;
}
