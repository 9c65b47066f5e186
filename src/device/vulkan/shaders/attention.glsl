// What the forms of attention share. A workgroup takes ROWS query rows of one KV head, where a row is one head of one
// token, and one split of the pages that they see.
#include "page.glsl"

layout(push_constant) uniform Parameters { tk_vk_attention p; };
layout(constant_id = TK_VK_ROWS) const uint ROWS = 16;
layout(constant_id = TK_VK_HEAD_DIM) const uint DIM = 128;
layout(constant_id = TK_VK_DECODER) const uint DECODER = TK_VK_F16; // or TK_VK_Q8_0

const float NOTHING = -1e30; // the score of a hidden key; finite, so that differences are too

// Late rows read the most, so they go first.
uint first_row() { return (gl_NumWorkGroups.x - 1 - gl_WorkGroupID.x) * ROWS; }

// A row past the end stands for the last token.
uint token_of(uint row) { return min(row / p.group, p.span.n_tokens - 1); }
uint head_of(uint row) { return gl_WorkGroupID.y * p.group + row % p.group; }

// Where the positions that a row sees begin and end. Neither decreases from row to row.
uvec2 visible_to(uint row) { return Words2(p.visible).at[token_of(row)]; }

uint first_position()
{
    return (visible_to(first_row()).x / PAGE_TOKENS + gl_WorkGroupID.z * p.split_pages) * PAGE_TOKENS;
}

uint end_position()
{
    return min(visible_to(first_row() + ROWS - 1).y, first_position() + p.split_pages * PAGE_TOKENS);
}

tk_vk_address head_in_page(uint position)
{
    return advance(page_of(p.span, position / PAGE_TOKENS), 8 * head_at(p.span, gl_WorkGroupID.y));
}

vec4 signed_bytes(uint word) { return vec4(ivec4(word << 24, word << 16, word << 8, word) >> 24); }

vec4 query_at(uint row, uint quad)
{
    return Inputs(p.queries).at[token_of(row) * p.query_stride + head_of(row) * DIM / 4 + quad] * p.scale;
}

// What a head's sink adds to the total of a softmax.
float sink_weight(uint head, float largest)
{
    return p.sinks == NOWHERE ? 0.0 : exp(min(Floats(p.sinks).at[head] - largest, 80.0));
}

void finish(uint row, uint quad, vec4 sums, float largest, float total)
{
    uint token = row / p.group;
    if (token >= p.span.n_tokens || quad >= DIM / 4) return;
    if (p.n_splits == 1) {
        total += sink_weight(head_of(row), largest);
        Outputs(p.outputs).at[token * p.output_stride + head_of(row) * DIM / 4 + quad] = sums / total;
        return;
    }
    uint partial = (token * gl_NumWorkGroups.y * p.group + head_of(row)) * p.n_splits + gl_WorkGroupID.z;
    Outputs(p.partials).at[partial * (DIM / 4 + 1) + quad] = sums;
    if (quad == 0) Outputs(p.partials).at[partial * (DIM / 4 + 1) + DIM / 4] = vec4(largest, total, 0, 0);
}
