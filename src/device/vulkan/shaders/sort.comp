#version 450
// Lists the tokens' choices expert by expert, and cuts the list into tiles (tk_vk_routing). A workgroup takes one
// expert. Each counts all the choices for itself, which costs less than a second dispatch would.
#include "common.glsl"

layout(push_constant) uniform Parameters { tk_vk_routing p; };

shared uint counts[TK_VK_MOST_EXPERTS];
shared uint found[THREADS]; // of this expert's choices, by each thread
shared uint first_choice, first_tile, used_tiles;

uint expert_of(uint token, uint place)
{
    return min(uint(Floats(p.choices).at[token * p.choice_stride + p.n_chosen + place]), p.n_experts - 1);
}

uint tiles_for(uint n_choices) { return (n_choices + p.tile_rows - 1) / p.tile_rows; }

void main()
{
    uint thread = thread_index(), own = gl_WorkGroupID.x;
    for (uint expert = thread; expert < p.n_experts; expert += THREADS) counts[expert] = 0;
    if (thread == 0) first_choice = first_tile = used_tiles = 0;
    barrier();

    // A thread's tokens are consecutive, so that an expert's choices stay in their order.
    uint share = (p.n_tokens + THREADS - 1) / THREADS, begin = thread * share, end = min(begin + share, p.n_tokens);
    uint n_found = 0;
    for (uint token = begin; token < end; token++)
        for (uint place = 0; place < p.n_chosen; place++) {
            uint expert = expert_of(token, place);
            atomicAdd(counts[expert], 1);
            n_found += uint(expert == own);
        }
    found[thread] = n_found;
    barrier();

    uint count = counts[own];
    for (uint expert = thread; expert < p.n_experts; expert += THREADS) {
        atomicAdd(used_tiles, tiles_for(counts[expert]));
        if (counts[expert] < count || (counts[expert] == count && expert >= own)) continue;
        atomicAdd(first_choice, counts[expert]);
        atomicAdd(first_tile, tiles_for(counts[expert]));
    }
    barrier();

    for (uint i = thread; i < tiles_for(count); i += THREADS)
        NewWords4(p.tiles).at[first_tile + i] =
            uvec4(own, first_choice + i * p.tile_rows, first_choice + min((i + 1) * p.tile_rows, count), 0);
    for (uint i = used_tiles + thread; own == 0 && i < p.n_tiles; i += THREADS) NewWords4(p.tiles).at[i] = uvec4(0);

    if (n_found == 0) return;
    uint at = first_choice;
    for (uint other = 0; other < thread; other++) at += found[other];
    for (uint token = begin; token < end; token++)
        for (uint place = 0; place < p.n_chosen; place++)
            if (expert_of(token, place) == own) NewWords(p.order).at[at++] = 256 * token + place;
}
