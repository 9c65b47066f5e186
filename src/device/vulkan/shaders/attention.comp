#version 450
// Attention in floats, with a running softmax, one page at a time.
//
// The threads are 8 teams of 16. A team has four rows, which are the components of its vectors. Where there are fewer
// than 32 rows, as in decoding, several teams have the same four, and each takes a slice of the sums.
#include "common.glsl"
#include "attention.glsl"

const uint ROW_QUADS = ROWS / 4, SLICES = 8 / ROW_QUADS, DIM_STEPS = (DIM + 63) / 64, DIMS_AT_ONCE = 4;

shared vec4 queries[ROW_QUADS * DIM];
shared vec4 exchange[SLICES == 1 ? 8 : 4][4][16]; // four vectors from each thread
shared vec4 largest_of[ROW_QUADS][16], totals_of[ROW_QUADS][16]; // of each lane's tokens

uint lane, team, row_quad, slice;

// Dimension `first + i` of the lane's four tokens, where `first` is a multiple of 4.
vec4 keys_at(tk_vk_address head, uint first, uint i)
{
    uint at = key_at(DIM, lane, first);
    if (DECODER == TK_VK_F16) return unpack_halves(Words2(advance(head, 8 * at)).at[4 * i]);
    return signed_bytes(Words(advance(head, 4 * at)).at[4 * i]) *
           unpack_halves(Words2(head).at[scale_at(DIM, 0, first / 32, 4 * lane) / 4]);
}

vec4 values_at(tk_vk_address head, uint token, uint quad)
{
    uint at = value_at(DIM, token, quad);
    if (DECODER == TK_VK_F16) return unpack_halves(Words2(advance(head, 8 * at)).at[0]);
    uint scales = Words(head).at[scale_at(DIM, 1, quad / 8, token) / 2];
    return signed_bytes(Words(advance(head, 4 * at)).at[0]) * unpackHalf2x16(scales >> token % 2 * 16).x;
}

void load_queries(uvec4 rows)
{
    for (uint quad = lane + 16 * slice; quad < DIM / 4; quad += 16 * SLICES) {
        mat4 by_row;
        [[unroll]] for (uint r = 0; r < 4; r++) by_row[r] = query_at(rows[r], quad);
        [[unroll]] for (uint i = 0; i < 4; i++) queries[row_quad * DIM + 4 * quad + i] = transpose(by_row)[i];
    }
    barrier();
}

// outerProduct(a, b) + sum, which compilers do not all fuse.
mat4 add_product(mat4 sum, vec4 a, vec4 b)
{
    [[unroll]] for (uint i = 0; i < 4; i++) sum[i] = fma(a, vec4(b[i]), sum[i]);
    return sum;
}

// Only the first slice gets the sum. The last four teams add to the first four first, which halves the shared memory and
// so lets more workgroups run at once. It is up to the caller that nobody still reads the exchange.
mat4 sum_slices(mat4 part)
{
    if (SLICES == 1) return part;
    if (team >= 4) [[unroll]] for (uint i = 0; i < 4; i++) exchange[team - 4][i][lane] = part[i];
    barrier();
    if (team < 4) [[unroll]] for (uint i = 0; i < 4; i++) exchange[team][i][lane] = part[i] += exchange[team][i][lane];
    if (SLICES > 2) barrier();
    if (slice == 0)
        for (uint other = ROW_QUADS; other < 4; other += ROW_QUADS)
            [[unroll]] for (uint i = 0; i < 4; i++) part[i] += exchange[team + other][i][lane];
    return part;
}

// Of the lane's four tokens. Keys that no row sees may hold anything, even NaN, so scores are replaced, not scaled.
mat4 score(tk_vk_address head, uint position, uvec4 begins, uvec4 ends)
{
    mat4 scores = mat4(0);
    for (uint first = DIMS_AT_ONCE * slice; first < DIM; first += DIMS_AT_ONCE * SLICES)
        [[unroll]] for (uint i = 0; i < DIMS_AT_ONCE; i++)
            scores = add_product(scores, queries[row_quad * DIM + first + i], keys_at(head, first, i));
    scores = sum_slices(scores);
    if (p.cap > 0) [[unroll]] for (uint i = 0; i < 4; i++) scores[i] = soft_cap(scores[i], p.cap);
    [[unroll]] for (uint i = 0; i < 4; i++)
        scores[i] = mix(vec4(NOTHING), scores[i], lessThan(position + 4 * lane + i - begins, ends - begins));
    return scores;
}

// Leaves the page's weights in the exchange, and returns what is kept of the sums so far.
vec4 weigh(mat4 scores, inout vec4 largest)
{
    if (slice == 0) largest_of[row_quad][lane] = max(max(scores[0], scores[1]), max(scores[2], scores[3]));
    barrier();
    vec4 before = largest;
    for (uint i = 0; i < 16; i++) largest = max(largest, largest_of[row_quad][i]);
    vec4 kept = exp(before - largest);
    if (slice == 0) {
        vec4 totals = totals_of[row_quad][lane] * kept;
        [[unroll]] for (uint i = 0; i < 4; i++)
            totals += exchange[team][i][lane] = mix(exp(scores[i] - largest), vec4(0), equal(scores[i], vec4(NOTHING)));
        totals_of[row_quad][lane] = totals;
    }
    barrier();
    return kept;
}

void main()
{
    lane = thread_index() % 16;
    team = thread_index() / 16;
    row_quad = team % ROW_QUADS;
    slice = team / ROW_QUADS;
    uvec4 rows = first_row() + 4 * row_quad + uvec4(0, 1, 2, 3), begins, ends;
    [[unroll]] for (uint r = 0; r < 4; r++) {
        begins[r] = visible_to(rows[r]).x;
        ends[r] = visible_to(rows[r]).y;
    }
    if (slice == 0) totals_of[row_quad][lane] = vec4(0);
    load_queries(rows);

    uint end = end_position();
    vec4 largest = vec4(NOTHING);
    mat4 sums[DIM_STEPS]; // by dimension, then by row
    [[unroll]] for (uint i = 0; i < DIM_STEPS; i++) sums[i] = mat4(0);

    for (uint position = first_position(); position < end; position += PAGE_TOKENS) {
        tk_vk_address head = head_in_page(position);
        vec4 kept = weigh(score(head, position, begins, ends), largest);
        [[unroll]] for (uint i = 0; i < DIM_STEPS; i++) sums[i] = matrixCompMult(sums[i], mat4(kept, kept, kept, kept));

        uint first = max(begins.x, position) - position, last = clamp(ends.w, position, position + PAGE_TOKENS);
        for (uint token = first + slice; position + token < last; token += SLICES) {
            vec4 weights = exchange[row_quad][token % 4][token / 4];
            [[unroll]] for (uint i = 0; i < DIM_STEPS; i++) {
                uint quad = DIM % 64 == 0 ? 16 * i + lane : min(16 * i + lane, DIM / 4 - 1);
                sums[i] = add_product(sums[i], weights, values_at(head, token, quad));
            }
        }
        barrier();
    }

    vec4 totals = vec4(0);
    [[dont_unroll]] for (uint i = 0; i < 16; i++) totals += totals_of[row_quad][i];
    // The sums move up in their registers, so that finish() is compiled once.
    [[dont_unroll]] for (uint step = 0; step < DIM_STEPS; step++) {
        barrier();
        mat4 by_row = transpose(sum_slices(sums[0]));
        [[dont_unroll]] for (uint r = 0; slice == 0 && r < 4; r++) {
            finish(rows.x + r, 16 * step + lane, by_row[0], largest[r], totals[r]);
            by_row = mat4(by_row[1], by_row[2], by_row[3], by_row[0]);
        }
        [[unroll]] for (uint i = 1; i < DIM_STEPS; i++) sums[i - 1] = sums[i];
    }
}
