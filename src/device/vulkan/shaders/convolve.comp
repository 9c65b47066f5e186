#version 450
// TK_OP_CONVOLVE. A thread takes one channel of a few tokens. Only the thread of the first few reads the state, and so
// that one writes it too.
#include "common.glsl"
#include "recurrent.glsl"

uint channel;
tk_vk_address before;

float input_at(uint token, uint third)
{
    return Floats(p.inputs).at[token * p.input_stride + third * p.width + channel];
}

// Rows count from the oldest that the state holds.
float product_at(uint row)
{
    if (row < p.taps - 1) return remembered(before, row, channel % p.value_dim);
    return input_at(row - (p.taps - 1), 0) * input_at(row - (p.taps - 1), 2);
}

void main()
{
    channel = gl_GlobalInvocationID.x;
    if (channel >= p.width) return;
    before = state_before(channel / p.value_dim);
    uint first = gl_WorkGroupID.y * TK_VK_CONVOLVED_TOKENS;
    for (uint token = first; token < min(first + TK_VK_CONVOLVED_TOKENS, p.n_tokens); token++) {
        float sum = 0;
        for (uint tap = 0; tap < p.taps; tap++)
            sum += product_at(token + tap) * Floats(p.vector).at[tap * p.width + channel];
        Floats(p.outputs).at[token * p.output_stride + channel] = sum * input_at(token, 1);
    }
    if (first > 0) return;
    tk_vk_address after = state_after(channel / p.value_dim);
    for (uint age = 0; age < p.taps - 1; age++)
        Floats(after).at[age * p.value_dim + channel % p.value_dim] = product_at(p.n_tokens + age);
    clear_padding(after, channel % p.value_dim, p.value_dim);
}
