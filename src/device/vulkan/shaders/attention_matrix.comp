#version 450
// Attention on cooperative matrices, with a running softmax, one page at a time. A page's keys and values are panels of
// 16 columns, so their fragments load straight from memory. The subgroups share out the keys for the scores, and the
// dimensions for the values. In between, a few threads take each row's softmax, through shared memory.
#include "fragments.glsl"
#include "attention.glsl"

// Strides have 16 bytes more, which spread the rows over the banks.
const uint QUERY_STRIDE = DIM / 8 + 1, SCORE_STRIDE = PAGE_TOKENS / 4 + 1, WEIGHT_STRIDE = PAGE_TOKENS / 8 + 1;
const uint STRIPS = N_SUBGROUPS * N > PAGE_TOKENS ? PAGE_TOKENS / N : N_SUBGROUPS, WIDTH = STRIPS * N;
const uint DOWN = ROWS / M / (N_SUBGROUPS / STRIPS), ACROSS = (DIM + WIDTH - 1) / WIDTH;
const uint TEAM = THREADS / ROWS, OWN_QUADS = PAGE_TOKENS / 4 / TEAM;
const uint DIMS_AT_ONCE = DIM % 64 == 0 ? 64 : 16; // more would take all the registers

shared uvec4 queries[ROWS * QUERY_STRIDE];
shared vec4 scores[ROWS * SCORE_STRIDE];
shared uvec4 weights[ROWS * WEIGHT_STRIDE];
shared vec4 kept[ROWS * N / 4]; // what is left of each row's sums, in every column

layout(buffer_reference, buffer_reference_align = 16) readonly buffer Halves { float16_t at[]; };

uint top, left; // of the subgroup's first fragment
uint row, lane; // of the thread, in the softmax
float largest = NOTHING, total = 0;
Sums sums[DOWN * ACROSS];

uvec2 query_halves(uint quad) { return to_halves(clamp(query_at(first_row() + row, quad), -LARGEST_HALF, LARGEST_HALF)); }

// A fragment's columns, in a matrix whose panels have `depth` rows.
Halves panel_at(tk_vk_address matrix, uint depth, uint column)
{
    return Halves(advance(matrix, 2 * (column / 16 * depth * 16 + column % 16)));
}

void score(tk_vk_address head)
{
    [[unroll]] for (uint first = 0; first < PAGE_TOKENS; first += WIDTH) {
        Sums products[DOWN];
        [[unroll]] for (uint r = 0; r < DOWN; r++) products[r] = Sums(0);
        [[dont_unroll]] for (uint start = 0; start < DIM; start += DIMS_AT_ONCE) {
            Halves panel = panel_at(advance(head, 2 * 16 * start), DIM, first + left);
            [[unroll]] for (uint dim = 0; dim < DIMS_AT_ONCE; dim += K) {
                Right keys;
                coopMatLoad(keys, panel.at, 16 * dim, 16, BY_ROWS);
                [[unroll]] for (uint r = 0; r < DOWN; r++) {
                    Left some;
                    coopMatLoad(some, queries, (top + r * M) * QUERY_STRIDE + (start + dim) / 8, QUERY_STRIDE, BY_ROWS);
                    products[r] = coopMatMulAdd(some, keys, products[r]);
                }
            }
        }
        [[unroll]] for (uint r = 0; r < DOWN; r++)
            coopMatStore(products[r], scores, (top + r * M) * SCORE_STRIDE + (first + left) / 4, SCORE_STRIDE, BY_ROWS);
    }
}

// Keys that no row sees may hold anything, even NaN, so scores are replaced, not scaled.
void weigh(uint position, uint begin, uint end)
{
    vec4 own[OWN_QUADS], most = vec4(largest);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) own[i] = scores[row * SCORE_STRIDE + OWN_QUADS * lane + i];
    if (p.cap > 0) [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) own[i] = soft_cap(own[i], p.cap);
    if (position < begin || position + PAGE_TOKENS > end)
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            uvec4 positions = position + 4 * (OWN_QUADS * lane + i) + uvec4(0, 1, 2, 3);
            own[i] = mix(vec4(2 * NOTHING), own[i], lessThan(positions - begin, uvec4(end - begin)));
        }
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) most = max(most, own[i]);
    float before = largest;
    largest = max(max(most.x, most.y), max(most.z, most.w));
    [[unroll]] for (uint other = 1; other < TEAM; other *= 2) largest = max(largest, subgroupShuffleXor(largest, other));

    vec4 added = vec4(0);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) added += own[i] = exp(own[i] - largest);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i += 2)
        weights[row * WEIGHT_STRIDE + (OWN_QUADS * lane + i) / 2] = uvec4(to_halves(own[i]), to_halves(own[i + 1]));
    float share = exp(before - largest);
    total = total * share + dot(added, vec4(1));
    if (lane < N / 4) kept[row * N / 4 + lane] = vec4(share);
}

// Past `n_tokens`, a value's weight is zero, but it may be a NaN.
void add_values(tk_vk_address head, uint n_tokens)
{
    [[unroll]] for (uint r = 0; r < DOWN; r++) {
        Sums shares;
        coopMatLoad(shares, kept, (top + r * M) * N / 4, N / 4, BY_ROWS);
        [[unroll]] for (uint c = 0; c < ACROSS; c++) sums[r * ACROSS + c] *= shares;
    }
    [[dont_unroll]] for (uint token = 0; token < n_tokens; token += K) {
        Left some[DOWN];
        [[unroll]] for (uint r = 0; r < DOWN; r++)
            coopMatLoad(some[r], weights, (top + r * M) * WEIGHT_STRIDE + token / 8, WEIGHT_STRIDE, BY_ROWS);
        tk_vk_address matrix = advance(head, 2 * (DIM * PAGE_TOKENS + 16 * token));
        Right values[ACROSS];
        [[unroll]] for (uint c = 0; c < ACROSS; c++)
            coopMatLoad(values[c], panel_at(matrix, PAGE_TOKENS, min(c * WIDTH + left, DIM - N)).at, 0, 16, BY_ROWS);
        if (token + K > n_tokens)
            [[unroll]] for (uint c = 0; c < ACROSS; c++)
                [[unroll]] for (int i = 0; i < values[c].length(); i++)
                    if ((packFloat2x16(f16vec2(values[c][i])) & 0x7c00) == 0x7c00) values[c][i] = float16_t(0);
        [[unroll]] for (uint c = 0; c < ACROSS; c++)
            [[unroll]] for (uint r = 0; r < DOWN; r++)
                sums[r * ACROSS + c] = coopMatMulAdd(some[r], values[c], sums[r * ACROSS + c]);
    }
}

void main()
{
    top = gl_SubgroupID / STRIPS * DOWN * M;
    left = gl_SubgroupID % STRIPS * N;
    row = thread_index() / TEAM;
    lane = thread_index() % TEAM;
    for (uint i = lane; i < DIM / 8; i += TEAM)
        queries[row * QUERY_STRIDE + i] = uvec4(query_halves(2 * i), query_halves(2 * i + 1));
    [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) sums[i] = Sums(0);
    barrier();

    uvec2 visible = visible_to(first_row() + row);
    for (uint position = first_position(), end = end_position(); position < end; position += PAGE_TOKENS) {
        tk_vk_address head = advance(page_of(p.span, position / PAGE_TOKENS), 8 * head_at(p.span, gl_WorkGroupID.y));
        score(head);
        barrier();
        weigh(position, visible.x, visible.y);
        barrier();
        add_values(head, min(end - position, PAGE_TOKENS));
    }

    [[unroll]] for (uint other = 1; other < TEAM; other *= 2) total += subgroupShuffleXor(total, other);
    [[unroll]] for (uint c = 0; c < ACROSS; c++) {
        [[unroll]] for (uint r = 0; r < DOWN; r++)
            coopMatStore(sums[r * ACROSS + c], scores, (top + r * M) * SCORE_STRIDE + left / 4, SCORE_STRIDE, BY_ROWS);
        barrier();
        [[unroll]] for (uint first = 0; first < WIDTH / 4; first += TEAM)
            finish(first_row() + row, c * WIDTH / 4 + first + lane, scores[row * SCORE_STRIDE + first + lane], largest,
                   total);
        barrier();
    }
}
