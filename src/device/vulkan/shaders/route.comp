#version 450
// Chooses a token's experts, with a workgroup for each token. An expert's rank is the number that beat it. For a lone
// token, this also does sort.comp's work.
#include "common.glsl"
#include "sum.glsl"

layout(push_constant) uniform Parameters { tk_vk_routing p; };

shared uint keys[TK_VK_MOST_EXPERTS];
shared uint best[TK_VK_MOST_CHOSEN];

float score_of(uint expert) { return Floats(p.scores).at[gl_WorkGroupID.x * p.score_stride + expert]; }

// Integers in the order of the floats. A NaN has a place among them, so the ranks are distinct whatever the scores.
uint key_of(uint expert)
{
    float score = score_of(expert);
    if (p.is_by_sigmoid != 0) score = sigmoid(score) + (p.vector == NOWHERE ? 0.0 : Floats(p.vector).at[expert]);
    uint bits = floatBitsToUint(score);
    return bits < 0x80000000u ? bits + 0x80000000u : -bits;
}

float weight_of(uint expert)
{
    return p.is_by_sigmoid != 0 ? sigmoid(score_of(expert)) : exp(score_of(expert) - score_of(best[0]));
}

void main()
{
    uint thread = thread_index(), n_keys = (p.n_experts + 7) / 8 * 8;
    for (uint expert = thread; expert < n_keys; expert += THREADS)
        keys[expert] = expert < p.n_experts ? key_of(expert) : 0;
    barrier();
    for (uint expert = thread; expert < p.n_experts; expert += THREADS) {
        uint own = keys[expert], rank = 0;
        for (uint first = 0; first < n_keys && rank < p.n_chosen; first += 8)
            [[unroll]] for (uint i = 0; i < 8; i++)
                rank += uint(keys[first + i] > own) | uint(keys[first + i] == own) & uint(first + i < expert);
        if (rank < p.n_chosen) best[rank] = expert;
    }
    barrier();

    float part = 0;
    if (p.is_normalized != 0)
        part = thread < p.n_chosen ? weight_of(best[thread]) : 0.0;
    else
        for (uint expert = thread; expert < p.n_experts; expert += THREADS) part += weight_of(expert);
    float total = workgroup_sum(part);
    if (thread >= p.n_chosen) return;
    uint expert = best[thread], first = gl_WorkGroupID.x * p.choice_stride;
    if (p.is_by_sigmoid != 0) total = p.is_normalized != 0 ? total + 1e-6 : 1.0; // as in the models' training
    float factor = p.is_by_sigmoid == 0 && p.vector != NOWHERE ? Floats(p.vector).at[expert] : 1.0;
    Floats(p.choices).at[first + thread] = weight_of(expert) / total * factor;
    Floats(p.choices).at[first + p.n_chosen + thread] = float(expert);

    if (p.n_tokens > 1) return;
    uint place = 0;
    for (uint i = 0; i < p.n_chosen; i++) place += uint(best[i] < expert);
    NewWords(p.order).at[place] = thread;
    NewWords4(p.tiles).at[place] = uvec4(expert, place, place + 1, 0);
}
