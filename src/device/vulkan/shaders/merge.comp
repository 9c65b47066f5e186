#version 450
// Joins the splits of attention. A workgroup takes one head of one token.
#include "common.glsl"
#include "attention.glsl"

void main()
{
    const uint STRIDE = DIM / 4 + 1;
    uint quad = thread_index(), head = gl_WorkGroupID.x, token = gl_WorkGroupID.y;
    if (quad >= DIM / 4) return;
    uint first = (token * gl_NumWorkGroups.x + head) * p.n_splits * STRIDE, end = first + p.n_splits * STRIDE;

    float largest = Inputs(p.partials).at[first + DIM / 4].x, total = 0;
    for (uint at = first; at < end; at += STRIDE) largest = max(largest, Inputs(p.partials).at[at + DIM / 4].x);
    vec4 sums = vec4(0);
    for (uint at = first; at < end; at += STRIDE) {
        vec4 softmax = Inputs(p.partials).at[at + DIM / 4];
        float share = exp(softmax.x - largest);
        sums += share * Inputs(p.partials).at[at + quad];
        total += share * softmax.y;
    }
    total += sink_weight(head, largest);
    Outputs(p.outputs).at[token * p.output_stride + head * DIM / 4 + quad] = sums / total;
}
