#version 450
// The gated delta rule (tk_delta), on what delta_inputs.comp has made. The state's columns are independent. A workgroup
// takes half a panel of a head, and a team of threads keeps each column in registers while the tokens pass.
#include "common.glsl"
#include "recurrent.glsl"

layout(constant_id = TK_VK_HEAD_DIM) const uint KEY_DIM = 128;

const uint COLUMNS = TK_VK_STATE_COLUMNS, TEAM = TK_VK_STATE_TEAM, OWN_QUADS = (KEY_DIM / 4 + TEAM - 1) / TEAM;

uint lane, head, key_head;

#ifdef SUBGROUPS
float team_sum(float value)
{
    [[unroll]] for (uint other = 1; other < TEAM; other *= 2) value += subgroupShuffleXor(value, other);
    return value;
}
#else
shared float parts[THREADS / TEAM][TEAM];

float team_sum(float value)
{
    uint column = thread_index() / TEAM;
    barrier();
    parts[column][lane] = value;
    barrier();
    float sum = 0;
    [[unroll]] for (uint i = 0; i < TEAM; i++) sum += parts[column][i];
    return sum;
}
#endif

// The thread's quad `i` is rows 4 * (TEAM * i + lane) and the three after it.
bool has_quad(uint i) { return KEY_DIM / 4 % TEAM == 0 || TEAM * i + lane < KEY_DIM / 4; }

// The oldest row goes first, so that the state before may be the state after.
void remember_inputs(tk_vk_address before, tk_vk_address after)
{
    for (uint i = thread_index(); i < head_inputs(); i += THREADS) {
        uint kind = min(i / KEY_DIM, 2u);
        uint channel = kind * (p.n_key_heads - 1) * KEY_DIM + (kind < 2 ? key_head * KEY_DIM : head * p.value_dim) + i;
        for (uint age = 0, row = p.n_tokens; age < p.taps - 1; age++, row++)
            Floats(after).at[p.history_at + age * head_inputs() + i] =
                row < p.taps - 1 ? remembered(before, row, i)
                                 : Floats(p.inputs).at[(row - (p.taps - 1)) * p.input_stride + channel];
    }
    clear_padding(after, thread_index(), THREADS);
}

void main()
{
    lane = thread_index() % TEAM;
    head = gl_WorkGroupID.y;
    key_head = p.is_tiled != 0 ? head % p.n_key_heads : head / (p.n_value_heads / p.n_key_heads);
    uint column = (gl_WorkGroupID.x * THREADS + thread_index()) / TEAM;
    uint own_bytes = 4 * ((column / COLUMNS * KEY_DIM + 4 * lane) * COLUMNS + column % COLUMNS);
    tk_vk_address before = state_before(head), after = state_after(head);

    vec4 state[OWN_QUADS];
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) state[i] = vec4(0);
    if (before != NOWHERE)
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++)
            [[unroll]] for (uint r = 0; r < 4; r++)
                if (has_quad(i)) state[i][r] = Floats(advance(before, own_bytes)).at[(4 * TEAM * i + r) * COLUMNS];

    bool is_padding = column >= p.value_dim;
    uint value_at = 2 * p.n_key_heads * KEY_DIM + head * p.value_dim + min(column, p.value_dim - 1);
    for (uint token = 0; token < p.n_tokens; token++) {
        tk_vk_address row = advance(p.convolved, 4 * token * p.convolved_stride);
        Inputs queries = Inputs(advance(row, 4 * key_head * KEY_DIM + 16 * lane));
        Inputs keys = Inputs(advance(row, 4 * (p.n_key_heads + key_head) * KEY_DIM + 16 * lane));
        vec2 gates = uintBitsToFloat(Words2(row).at[p.width / 2 + head]); // the decay and the strength
        float value = uintBitsToFloat(Words(row).at[value_at]);

        vec4 key[OWN_QUADS], sums = vec4(0);
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            key[i] = has_quad(i) ? keys.at[TEAM * i] : vec4(0);
            state[i] *= gates.x;
            sums = fma(state[i], key[i], sums);
        }
        float change = gates.y * ((is_padding ? 0.0 : value) - team_sum(dot(sums, vec4(1))));
        sums = vec4(0);
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            state[i] = fma(key[i], vec4(change), state[i]);
            if (has_quad(i)) sums = fma(state[i], queries.at[TEAM * i], sums);
        }
        float recalled = team_sum(dot(sums, vec4(1)));
        if (lane == 0 && !is_padding)
            Floats(p.outputs).at[token * p.output_stride + head * p.value_dim + column] = recalled;
    }

    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++)
        [[unroll]] for (uint r = 0; r < 4; r++)
            if (has_quad(i)) Floats(advance(after, own_bytes)).at[(4 * TEAM * i + r) * COLUMNS] = state[i][r];
    if (gl_WorkGroupID.x == 0) remember_inputs(before, after);
}
