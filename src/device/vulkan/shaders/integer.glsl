// A group of quantised weights times one of quantize.comp's records, with 8-bit dot products.

// OpSDot by its number, since older compilers have no name for it. Format 0 is four bytes in a word.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int dot_of_bytes(uint a, uint b, spirv_literal int format);

struct Record {
    uvec4 low, high, factors;
};

Record record_at(uint row_at, uint group)
{
    Words4 words = Words4(advance(p.inputs, TK_VK_RECORD_BYTES * (group * p.n_records + row_at)));
    return Record(words.at[0], words.at[1], words.at[2]);
}

ivec4 dots(uvec4 columns, uint inputs)
{
    return ivec4(dot_of_bytes(columns.x, inputs, 0), dot_of_bytes(columns.y, inputs, 0),
                 dot_of_bytes(columns.z, inputs, 0), dot_of_bytes(columns.w, inputs, 0));
}

vec4 add_scaled(vec4 sums, ivec4 products, Scales scales, float input_scale, float input_sum)
{
    sums = fma(vec4(products) * input_scale, scales.scale, sums);
    return HAS_SIGNED_CODES ? sums : fma(scales.offset, vec4(input_sum), sums);
}

// `codes` are the four low parts, then the four high ones.
vec4 add_products(vec4 sums, uvec4 codes[8], GroupScales scales, Record record)
{
    vec4 factors = uintBitsToFloat(record.factors);
    ivec4 products = ivec4(0);
    [[unroll]] for (uint j = 0; j < 4; j++) products += dots(codes[j], record.low[j]);
    if (HALVES_DIFFER) {
        sums = add_scaled(sums, products, scales.low, factors.x, factors.y);
        products = ivec4(0);
    }
    [[unroll]] for (uint j = 0; j < 4; j++) products += dots(codes[4 + j], record.high[j]);
    return add_scaled(sums, products, scales.high, factors.x, HALVES_DIFFER ? factors.z : factors.w);
}
