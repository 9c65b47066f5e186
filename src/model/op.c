/* The traits of each kind of operation. A trait that a row leaves out is false, none, never, or priced by output. */
#include "model/op.h"

const tk_op_traits tk_op_table[TK_OP_COUNT] = {
    [TK_OP_EMBED] = {.n_inputs = 0, .by_row = true},
    [TK_OP_NORM] = {.n_inputs = 1, .by_row = true},
    [TK_OP_LAYER_NORM] = {.n_inputs = 1, .by_row = true},
    [TK_OP_GELU] = {.n_inputs = 1, .by_row = true, .in_place = true},
    [TK_OP_ROPE] = {.n_inputs = 1, .by_row = true, .in_place = true},
    [TK_OP_EVEN_HEADS] = {.n_inputs = 1, .by_row = true},
    [TK_OP_ODD_HEADS] = {.n_inputs = 1, .by_row = true},
    [TK_OP_ADD] = {.n_inputs = 2, .by_row = true, .in_place = true},
    [TK_OP_SWIGLU] = {.n_inputs = 2, .by_row = true, .in_place = true},
    [TK_OP_GEGLU] = {.n_inputs = 2, .by_row = true, .in_place = true},
    [TK_OP_SIGMOID_GATE] = {.n_inputs = 2, .by_row = true, .in_place = true},
    [TK_OP_CLAMPED_SWIGLU] = {.n_inputs = 2, .by_row = true, .in_place = true},
    [TK_OP_SCALE] = {.n_inputs = 1, .by_row = true, .in_place = true},
    [TK_OP_SOFT_CAP] = {.n_inputs = 1, .by_row = true, .in_place = true},
    [TK_OP_ADD_EMBEDDING] = {.n_inputs = 1, .by_row = true, .in_place = true},
    [TK_OP_LAYER_PART] = {.n_inputs = 1, .by_row = true},
    [TK_OP_GELU_TANH] = {.n_inputs = 1, .by_row = true, .in_place = true},
    [TK_OP_CLAMP] = {.n_inputs = 1, .by_row = true},
    [TK_OP_ADD_GIVEN] = {.n_inputs = 1, .by_row = true, .in_place = true},
    [TK_OP_APPEND] = {.n_inputs = 2, .by_row = true, .in_place = true},
    [TK_OP_JOIN] = {.n_inputs = 1},
    [TK_OP_AVERAGE] = {.n_inputs = 1},
    [TK_OP_SELECT] = {.n_inputs = 1, .in_place = true},

    [TK_OP_MATMUL] = {.n_inputs = 1,
                      .weights = TK_ONE_MATRIX,
                      .slicing = TK_SLICE_BY_OUTPUTS,
                      .pricing = TK_PRICE_AS_MATMUL},
    [TK_OP_KV_WRITE] =
        {.n_inputs = 2, .by_row = true, .uses_kv = true, .writes_state = true, .pricing = TK_PRICE_BY_INPUTS},
    [TK_OP_ATTENTION] = {.n_inputs = 1,
                         .uses_kv = true,
                         .slicing = TK_SLICE_BY_TOKENS,
                         .pricing = TK_PRICE_AS_ATTENTION},
    [TK_OP_CONVOLVE] = {.n_inputs = 1, .writes_state = true, .pricing = TK_PRICE_BY_INPUTS},
    [TK_OP_DELTA] = {.n_inputs = 1, .writes_state = true, .pricing = TK_PRICE_AS_RECURRENCE},

    [TK_OP_ROUTE] = {.n_inputs = 1, .starts_experts = true, .pricing = TK_PRICE_BY_INPUTS},
    [TK_OP_EXPERT_MATMUL] = {.n_inputs = 1, .weights = TK_MATRIX_PER_EXPERT, .pricing = TK_PRICE_AS_MATMUL},
    [TK_OP_MIX] = {.n_inputs = 2, .by_row = true, .ends_experts = true, .pricing = TK_PRICE_BY_INPUTS},
};

tk_op tk_op_make(const int widths[TK_SLOT_COUNT], tk_op_kind kind, const char *name, tk_slot out, tk_slot in,
                 tk_slot other)
{
    return (tk_op){.kind = kind,
                   .name = name,
                   .in = in,
                   .other = other,
                   .out = out,
                   .in_width = widths[in],
                   .other_width = widths[other],
                   .out_width = widths[out],
                   .matrix = -1,
                   .scale = 1};
}
