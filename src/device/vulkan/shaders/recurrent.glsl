// What the recurrent layers' shaders share. A value head's block of state is laid out as model/state/recurrent.h says.
layout(push_constant) uniform Parameters { tk_vk_recurrence p; };

tk_vk_address state_before(uint head) { return Words2(p.blocks).at[2 * head]; }
tk_vk_address state_after(uint head) { return Words2(p.blocks).at[2 * head + 1]; }

uint head_inputs() { return 2 * p.key_dim + p.value_dim; }

// Input `i` of a head, in the row `age` of its history; the oldest is 0.
float remembered(tk_vk_address before, uint age, uint i)
{
    return before == NOWHERE ? 0.0 : Floats(before).at[p.history_at + age * head_inputs() + i];
}

// Stored states are compared byte for byte.
void clear_padding(tk_vk_address after, uint first, uint step)
{
    for (uint i = p.history_at + (p.taps - 1) * head_inputs() + first; i < p.block_floats; i += step)
        Floats(after).at[i] = 0;
}
