#version 450
// Attention with a running softmax, one page at a time. A workgroup takes ROWS query rows of one KV head, where a row
// is one head of one token, and one split of the pages that they see.
//
// The threads are 8 teams of 16. A team has four rows, which are the components of its vectors. Where there are fewer
// than 32 rows, as in decoding, several teams have the same four, and each takes a slice of the sums.
#include "common.glsl"
#include "page.glsl"

layout(push_constant) uniform Parameters { tk_vk_attention p; };
layout(constant_id = TK_VK_ROWS) const uint ROWS = 4;
layout(constant_id = TK_VK_HEAD_DIM) const uint DIM = 128;

const uint ROW_QUADS = ROWS / 4, SLICES = 8 / ROW_QUADS, DIM_STEPS = (DIM + 63) / 64;
const float NOTHING = -1e30; // the score of a hidden key; finite, so that differences are too

shared vec4 queries[ROW_QUADS * DIM];
shared vec4 exchange[8][4][16]; // four vectors from each thread
shared vec4 largest_of[ROW_QUADS][16];

uint lane, team, row_quad, slice;

uvec4 ends_of(uvec4 rows) { return p.span.position + min(rows / p.group, p.span.n_tokens - 1) + 1; }
uvec4 begins_of(uvec4 ends) { return p.window == 0 ? uvec4(0) : max(ends, p.window) - p.window; }
uint head_of(uint row) { return gl_WorkGroupID.y * p.group + row % p.group; }

void load_queries(uvec4 rows)
{
    for (uint quad = lane + 16 * slice; quad < DIM / 4; quad += 16 * SLICES) {
        mat4 by_row;
        [[unroll]] for (uint r = 0; r < 4; r++) {
            uint token = min(rows[r] / p.group, p.span.n_tokens - 1);
            by_row[r] = Inputs(p.queries).at[token * p.query_stride + head_of(rows[r]) * DIM / 4 + quad] * p.scale;
        }
        [[unroll]] for (uint i = 0; i < 4; i++) queries[row_quad * DIM + 4 * quad + i] = transpose(by_row)[i];
    }
    barrier();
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
    for (uint dim = slice; dim < DIM; dim += SLICES)
        scores += outerProduct(queries[row_quad * DIM + dim],
                               unpack_halves(Words2(page).at[head + key_at(DIM, lane, dim)]));
    scores = sum_slices(scores);
    if (p.cap > 0) // clamped, since some drivers' tanh overflows into NaN
        [[unroll]] for (uint i = 0; i < 4; i++) scores[i] = p.cap * tanh(clamp(scores[i] / p.cap, -10.0, 10.0));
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

void finish(uint row, uint quad, vec4 sums, float largest, float total)
{
    uint token = row / p.group;
    if (slice != 0 || token >= p.span.n_tokens || quad >= DIM / 4) return;
    if (p.n_splits == 1) {
        total += sink_weight(p.sinks, head_of(row), largest);
        Outputs(p.outputs).at[token * p.output_stride + head_of(row) * DIM / 4 + quad] = sums / total;
        return;
    }
    uint partial = (token * gl_NumWorkGroups.y * p.group + head_of(row)) * p.n_splits + gl_WorkGroupID.z;
    Outputs(p.partials).at[partial * (DIM / 4 + 1) + quad] = sums;
    if (quad == 0) Outputs(p.partials).at[partial * (DIM / 4 + 1) + DIM / 4] = vec4(largest, total, 0, 0);
}

void main()
{
    lane = thread_index() % 16;
    team = thread_index() / 16;
    row_quad = team % ROW_QUADS;
    slice = team / ROW_QUADS;
    uint first_row = (gl_NumWorkGroups.x - 1 - gl_WorkGroupID.x) * ROWS; // late rows read the most, so they go first
    uvec4 rows = first_row + 4 * row_quad + uvec4(0, 1, 2, 3), ends = ends_of(rows), begins = begins_of(ends);
    load_queries(rows);

    uint first_page = begins_of(ends_of(uvec4(first_row))).x / PAGE_TOKENS + gl_WorkGroupID.z * p.split_pages;
    uint end = min(ends_of(uvec4(first_row + ROWS - 1)).x, (first_page + p.split_pages) * PAGE_TOKENS);
    uint head = head_at(p.span, gl_WorkGroupID.y);
    vec4 largest = vec4(NOTHING), totals = vec4(0);
    mat4 sums[DIM_STEPS]; // by dimension, then by row
    [[unroll]] for (uint i = 0; i < DIM_STEPS; i++) sums[i] = mat4(0);

    for (uint position = first_page * PAGE_TOKENS; position < end; position += PAGE_TOKENS) {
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
                sums[i] += outerProduct(weights, unpack_halves(Words2(page).at[head + value_at(DIM, token, quad)]));
            }
        }
        barrier();
    }

    totals = sum_slices(mat4(totals, vec4(0), vec4(0), vec4(0)))[0];
    [[unroll]] for (uint i = 0; i < DIM_STEPS; i++) {
        barrier();
        mat4 by_row = transpose(sum_slices(sums[i]));
        [[unroll]] for (uint r = 0; r < 4; r++) finish(rows[r], 16 * i + lane, by_row[r], largest[r], totals[r]);
    }
}
