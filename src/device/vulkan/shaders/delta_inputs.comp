#version 450
// What the delta rule needs of a token, all of which is independent of the state's matrix: the convolution, queries and
// keys of unit length, the decay and the strength. A workgroup takes one head's query, key or value.
#include "common.glsl"
#include "recurrent.glsl"
#include "sum.glsl"

const uint MOST_STEPS = 4; // over the longest head

void prepare_head(uint token, uint head)
{
    uint rate_at = p.taps * p.width + 2 * head, at = token * p.convolved_stride + p.width + 2 * head;
    float x = Floats(p.decays).at[token * p.decay_stride + head] + Floats(p.vector).at[rate_at + 1];
    // A logarithm near 1 is good only to 2^-21, so a small softplus takes its series.
    float power = exp(min(x, 20.0));
    float softplus = x > 20 ? x : power < 0.01 ? power * (1 - power * (0.5 - power / 3)) : log(1 + power);
    Floats(p.convolved).at[at] = exp(Floats(p.vector).at[rate_at] * softplus);
    Floats(p.convolved).at[at + 1] = sigmoid(Floats(p.strengths).at[token * p.strength_stride + head]);
}

void main()
{
    uint run = gl_WorkGroupID.x, token = gl_WorkGroupID.y;
    uint kind = min(run / p.n_key_heads, 2u), head = run - kind * p.n_key_heads; // query, key or value
    uint size = kind < 2 ? p.key_dim : p.value_dim, first = kind * p.n_key_heads * p.key_dim + head * size;
    // Every value head remembers its query and key, so any that reads this one will do.
    tk_vk_address before = state_before(kind == 2 || p.is_tiled != 0 ? head : head * (p.n_value_heads / p.n_key_heads));

    vec4 results = vec4(0);
    [[unroll]] for (uint step = 0; step < MOST_STEPS; step++) {
        uint i = step * THREADS + thread_index();
        for (uint tap = 0, row = token; i < size && tap < p.taps; tap++, row++) {
            float x = row < p.taps - 1 ? remembered(before, row, kind * p.key_dim + i)
                                       : Floats(p.inputs).at[(row - (p.taps - 1)) * p.input_stride + first + i];
            results[step] += Floats(p.vector).at[tap * p.width + first + i] * x;
        }
    }
    results *= sigmoid(results);
    if (kind < 2) results *= inversesqrt((workgroup_sum(dot(results, results)) + 1e-6) * (kind == 0 ? size : 1));
    [[unroll]] for (uint step = 0; step < MOST_STEPS; step++) {
        uint i = step * THREADS + thread_index();
        if (i < size) Floats(p.convolved).at[token * p.convolved_stride + first + i] = results[step];
    }
    if (kind == 2 && thread_index() == 0) prepare_head(token, head);
}
