#version 450
// Attention in floats, with a running softmax, one page at a time.
//
// The threads are 8 teams of 16. A team has four rows, which are the components of its vectors. Where there are fewer
// than 32 rows, as in decoding, several teams have the same four, and each takes a slice of the sums.
#include "common.glsl"
#include "attention.glsl"

layout(constant_id = TK_VK_DECODER) const uint DECODER = TK_VK_F16;

const uint ROW_QUADS = ROWS / 4, SLICES = 8 / ROW_QUADS, DIM_STEPS = (DIM + 63) / 64, DIMS_AT_ONCE = 4;

shared vec4 queries[ROW_QUADS * DIM];
shared vec4 exchange[8][4][16]; // four vectors from each thread
shared vec4 largest_of[ROW_QUADS][16];

uint lane, team, row_quad, slice;

vec4 signed_bytes(uint word) { return vec4(ivec4(word << 24, word << 16, word << 8, word) >> 24); }

// One dimension of the lane's four tokens.
vec4 keys_at(uvec2 page, uint head, uint dim)
{
    if (DECODER == TK_VK_F16) return unpack_halves(Words2(page).at[head + key_at(DIM, lane, dim)]);
    return signed_bytes(Words(page).at[2 * head + key_at(DIM, lane, dim)]) *
           unpack_halves(Words2(page).at[head + scale_at(DIM, 0, dim / 32, 4 * lane) / 4]);
}

vec4 values_at(uvec2 page, uint head, uint token, uint quad)
{
    if (DECODER == TK_VK_F16) return unpack_halves(Words2(page).at[head + value_at(DIM, token, quad)]);
    uint scales = Words(page).at[2 * head + scale_at(DIM, 1, quad / 8, token) / 2];
    return signed_bytes(Words(page).at[2 * head + value_at(DIM, token, quad)]) *
           unpackHalf2x16(scales >> token % 2 * 16).x;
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

// Only the first slice gets the sum. It is up to the caller that nobody still reads the exchange.
mat4 sum_slices(mat4 part)
{
    if (SLICES == 1) return part;
    [[unroll]] for (uint i = 0; i < 4; i++) exchange[team][i][lane] = part[i];
    barrier();
    for (uint other = ROW_QUADS; slice == 0 && other < 8; other += ROW_QUADS)
        [[unroll]] for (uint i = 0; i < 4; i++) part[i] += exchange[team + other][i][lane];
    return part;
}

// Of the lane's four tokens. Keys that no row sees may hold anything, even NaN, so scores are replaced, not scaled.
mat4 score(uvec2 page, uint head, uint position, uvec4 begins, uvec4 ends)
{
    mat4 scores = mat4(0);
    for (uint first = DIMS_AT_ONCE * slice; first < DIM; first += DIMS_AT_ONCE * SLICES)
        [[unroll]] for (uint i = 0; i < DIMS_AT_ONCE; i++)
            scores = add_product(scores, queries[row_quad * DIM + first + i], keys_at(page, head, first + i));
    scores = sum_slices(scores);
    if (p.cap > 0) [[unroll]] for (uint i = 0; i < 4; i++) scores[i] = soft_cap(scores[i], p.cap);
    [[unroll]] for (uint i = 0; i < 4; i++)
        scores[i] = mix(vec4(NOTHING), scores[i], lessThan(position + 4 * lane + i - begins, ends - begins));
    return scores;
}

// Leaves the page's weights in the exchange, and returns the rows' largest scores so far.
vec4 weigh(mat4 scores, vec4 largest)
{
    if (slice == 0) largest_of[row_quad][lane] = max(max(scores[0], scores[1]), max(scores[2], scores[3]));
    barrier();
    for (uint i = 0; i < 16; i++) largest = max(largest, largest_of[row_quad][i]);
    if (slice == 0)
        [[unroll]] for (uint i = 0; i < 4; i++)
            exchange[team][i][lane] = mix(exp(scores[i] - largest), vec4(0), equal(scores[i], vec4(NOTHING)));
    barrier();
    return largest;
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
    load_queries(rows);

    uint end = end_position();
    uint head = head_at(p.span, gl_WorkGroupID.y);
    vec4 largest = vec4(NOTHING), totals = vec4(0);
    mat4 sums[DIM_STEPS]; // by dimension, then by row
    [[unroll]] for (uint i = 0; i < DIM_STEPS; i++) sums[i] = mat4(0);

    for (uint position = first_position(); position < end; position += PAGE_TOKENS) {
        uvec2 page = page_of(p.span, position / PAGE_TOKENS);
        vec4 before = largest;
        largest = weigh(score(page, head, position, begins, ends), largest);
        vec4 kept = exp(before - largest);
        totals *= kept;
        [[unroll]] for (uint i = 0; i < DIM_STEPS; i++) sums[i] = matrixCompMult(sums[i], mat4(kept, kept, kept, kept));

        uint first = max(begins.x, position) - position, last = clamp(ends.w, position, position + PAGE_TOKENS);
        for (uint token = first + slice; position + token < last; token += SLICES) {
            vec4 weights = exchange[row_quad][token % 4][token / 4];
            totals += weights;
            [[unroll]] for (uint i = 0; i < DIM_STEPS; i++) {
                uint quad = min(16 * i + lane, DIM / 4 - 1);
                sums[i] = add_product(sums[i], weights, values_at(page, head, token, quad));
            }
        }
        barrier();
    }

    totals = sum_slices(mat4(totals, vec4(0), vec4(0), vec4(0)))[0];
    [[unroll]] for (uint i = 0; i < DIM_STEPS; i++) {
        barrier();
        mat4 by_row = transpose(sum_slices(sums[i]));
        if (slice == 0)
            [[unroll]] for (uint r = 0; r < 4; r++) finish(rows[r], 16 * i + lane, by_row[r], largest[r], totals[r]);
    }
}
