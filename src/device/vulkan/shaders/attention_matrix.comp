#version 450
// Attention on cooperative matrices, with a running softmax, one page at a time. The subgroups share out the keys for
// the scores, and the dimensions for the values. In between, a few threads take each row's softmax.
//
// A page's keys and values are panels of 16 columns, row after row, but a fragment loads fast only column after column.
// So a subgroup turns its columns over in a pad of shared memory, where it later leaves its results.
#include "fragments.glsl"
#include "attention.glsl"

const uint STRIPS = PAGE_TOKENS / N, OWN_ROWS = ROWS / (N_SUBGROUPS / STRIPS), DOWN = OWN_ROWS / M;
const uint ACROSS = (DIM + PAGE_TOKENS - 1) / PAGE_TOKENS;
const uint DEPTH = 32 * SUBGROUP / N; // the rows that are turned at once, with 4 rows by 8 columns for each thread
const uint PADDED_DIM = (DIM + K - 1) / K * K;
const uint TEAM = THREADS / ROWS, OWN_QUADS = PAGE_TOKENS / 4 / TEAM;

// Strides have 16 bytes more, which spread the rows over the banks. A pad counts 8 bytes, and the others 16.
const uint QUERY_STRIDE = PADDED_DIM / 8 + 1, WEIGHT_STRIDE = PAGE_TOKENS / 8 + 1;
const uint TURNED_STRIDE = DEPTH / 4 + 2, RESULT_STRIDE = N / 2 + 2;
const uint PAD = N * TURNED_STRIDE > OWN_ROWS * RESULT_STRIDE ? N * TURNED_STRIDE : OWN_ROWS * RESULT_STRIDE;

shared uvec4 queries[ROWS * QUERY_STRIDE];
shared uvec4 weights[ROWS * WEIGHT_STRIDE];
shared vec4 kept[ROWS * N / 4]; // what is left of each row's sums, in every column
shared uvec2 pads[N_SUBGROUPS * PAD];

uint top, left; // of the subgroup's first fragment
uint row, lane; // of the thread, in the softmax
float largest = NOTHING, total = 0;
Sums sums[DOWN * ACROSS];

uvec2 query_halves(uint quad)
{
    return quad < DIM / 4 ? to_halves(clamp(query_at(first_row() + row, quad), -LARGEST_HALF, LARGEST_HALF)) : uvec2(0);
}

// Four rows of eight columns, as halves. The rows are dimensions of keys, or tokens of values.
void load_piece(tk_vk_address head, uint of_values, uint first, uint column, out uvec4 piece[4])
{
    uint at = of_values == 0 ? key_at(DIM, column / 4, first) : value_at(DIM, first, column / 4);
    if (DECODER == TK_VK_F16) {
        [[unroll]] for (uint i = 0; i < 4; i++) piece[i] = Words4(advance(head, 8 * at)).at[2 * i];
        return;
    }
    uint scales_at = of_values == 0 ? scale_at(DIM, 0, first / 32, column) : scale_at(DIM, 1, column / 32, first);
    Words2 scales = Words2(advance(head, 2 * scales_at));
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uvec2 codes = Words2(advance(head, 4 * at)).at[2 * i];
        vec4 near = unpack_halves(scales.at[0]), far = of_values == 0 ? unpack_halves(scales.at[1]) : vec4(near[i]);
        piece[i] = uvec4(to_halves(signed_bytes(codes.x) * (of_values == 0 ? near : far)),
                         to_halves(signed_bytes(codes.y) * far));
    }
}

uint pair_of(uint a, uint b, uint which)
{
    return packFloat2x16(f16vec2(unpackFloat2x16(a)[which], unpackFloat2x16(b)[which]));
}

// Fills the pad with DEPTH rows of a fragment's columns. Those from `end` on become zeros: a value that no row sees has
// no weight, but it may be a NaN.
void turn(tk_vk_address head, uint of_values, uint first, uint end, uint first_column)
{
    uint quad = gl_SubgroupInvocationID / (N / 8), column = gl_SubgroupInvocationID % (N / 8) * 8;
    uvec4 piece[4];
    uint last_quad_at = (of_values == 0 ? DIM : PAGE_TOKENS) - 4;
    load_piece(head, of_values, min(first + 4 * quad, last_quad_at), first_column + column, piece);
    if ((of_values != 0 || DIM % K != 0) && first + DEPTH > end)
        [[unroll]] for (uint i = 0; i < 4; i++)
            if (first + 4 * quad + i >= end) piece[i] = uvec4(0);
    subgroupBarrier();
    [[unroll]] for (uint i = 0; i < 8; i++)
        pads[gl_SubgroupID * PAD + (column + i) * TURNED_STRIDE + quad] =
            uvec2(pair_of(piece[0][i / 2], piece[1][i / 2], i % 2), pair_of(piece[2][i / 2], piece[3][i / 2], i % 2));
    subgroupBarrier();
}

Right turned_at(uint first)
{
    Right turned;
    coopMatLoad(turned, pads, gl_SubgroupID * PAD + first / 4, TURNED_STRIDE, BY_COLUMNS);
    return turned;
}

void store_result(Sums result, uint r)
{
    coopMatStore(result, pads, gl_SubgroupID * PAD + r * M * RESULT_STRIDE, RESULT_STRIDE, BY_ROWS);
}

// Of the thread's row, among the 64 columns that the subgroups have stored.
vec4 result_at(uint quad)
{
    uint at = (row / OWN_ROWS * STRIPS + quad / (N / 4)) * PAD + row % OWN_ROWS * RESULT_STRIDE + quad % (N / 4) * 2;
    return uintBitsToFloat(uvec4(pads[at], pads[at + 1]));
}

void score(tk_vk_address head)
{
    Sums products[DOWN];
    [[unroll]] for (uint r = 0; r < DOWN; r++) products[r] = Sums(0);
    for (uint first = 0; first < DIM; first += DEPTH) {
        turn(head, 0, first, DIM, left);
        [[unroll]] for (uint dim = 0; dim < DEPTH; dim += K) {
            if (DIM % DEPTH != 0 && first + dim >= DIM) continue;
            Right keys = turned_at(dim);
            [[unroll]] for (uint r = 0; r < DOWN; r++) {
                Left some;
                coopMatLoad(some, queries, (top + r * M) * QUERY_STRIDE + (first + dim) / 8, QUERY_STRIDE, BY_ROWS);
                products[r] = coopMatMulAdd(some, keys, products[r]);
            }
        }
    }
    subgroupBarrier();
    [[unroll]] for (uint r = 0; r < DOWN; r++) store_result(products[r], r);
}

// Keys that no row sees may hold anything, even NaN, so scores are replaced, not scaled.
void weigh(uint position, uvec2 visible)
{
    vec4 own[OWN_QUADS], most = vec4(largest);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) own[i] = result_at(OWN_QUADS * lane + i);
    if (p.cap > 0) [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) own[i] = soft_cap(own[i], p.cap);
    if (position < visible.x || position + PAGE_TOKENS > visible.y)
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            uvec4 positions = position + 4 * (OWN_QUADS * lane + i) + uvec4(0, 1, 2, 3);
            own[i] = mix(vec4(2 * NOTHING), own[i], lessThan(positions - visible.x, uvec4(visible.y - visible.x)));
        }
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) most = max(most, own[i]);
    float before = largest;
    largest = max(max(most.x, most.y), max(most.z, most.w));
    [[unroll]] for (uint other = 1; other < TEAM; other *= 2)
        largest = max(largest, subgroupShuffleXor(largest, other));

    vec4 added = vec4(0);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) added += own[i] = exp(own[i] - largest);
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i += 2)
        weights[row * WEIGHT_STRIDE + (OWN_QUADS * lane + i) / 2] = uvec4(to_halves(own[i]), to_halves(own[i + 1]));
    float share = exp(before - largest);
    total = total * share + dot(added, vec4(1));
    if (lane < N / 4) kept[row * N / 4 + lane] = vec4(share);
}

void add_values(tk_vk_address head, uint n_tokens)
{
    [[unroll]] for (uint r = 0; r < DOWN; r++) {
        Sums shares;
        coopMatLoad(shares, kept, (top + r * M) * N / 4, N / 4, BY_ROWS);
        [[unroll]] for (uint c = 0; c < ACROSS; c++) sums[r * ACROSS + c] *= shares;
    }
    for (uint first = 0; first < PAGE_TOKENS; first += DEPTH) {
        [[unroll]] for (uint c = 0; c < ACROSS; c++) {
            turn(head, 1, first, n_tokens, min(c * PAGE_TOKENS + left, (DIM - 1) / N * N));
            [[unroll]] for (uint token = 0; token < DEPTH; token += K) {
                Right values = turned_at(token);
                [[unroll]] for (uint r = 0; r < DOWN; r++) {
                    Left some;
                    coopMatLoad(some, weights, (top + r * M) * WEIGHT_STRIDE + (first + token) / 8, WEIGHT_STRIDE,
                                BY_ROWS);
                    sums[r * ACROSS + c] = coopMatMulAdd(some, values, sums[r * ACROSS + c]);
                }
            }
        }
    }
}

void main()
{
    top = gl_SubgroupID / STRIPS * OWN_ROWS;
    left = gl_SubgroupID % STRIPS * N;
    row = thread_index() / TEAM;
    lane = thread_index() % TEAM;
    for (uint i = lane; i < PADDED_DIM / 8; i += TEAM)
        queries[row * QUERY_STRIDE + i] = uvec4(query_halves(2 * i), query_halves(2 * i + 1));
    [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) sums[i] = Sums(0);
    barrier();

    uvec2 visible = visible_to(first_row() + row);
    for (uint position = first_position(), end = end_position(); position < end; position += PAGE_TOKENS) {
        tk_vk_address head = head_in_page(position);
        score(head);
        barrier();
        weigh(position, visible);
        barrier();
        add_values(head, end - position);
    }

    [[unroll]] for (uint other = 1; other < TEAM; other *= 2) total += subgroupShuffleXor(total, other);
    [[unroll]] for (uint c = 0; c < ACROSS; c++) {
        barrier();
        [[unroll]] for (uint r = 0; r < DOWN; r++) store_result(sums[r * ACROSS + c], r);
        barrier();
        [[unroll]] for (uint first = 0; first < PAGE_TOKENS / 4; first += TEAM)
            finish(first_row() + row, c * PAGE_TOKENS / 4 + first + lane, result_at(first + lane), largest, total);
    }
}
