/* FireFunction v2:
 *
 *     functools[{"name": "f", "arguments": {}}, ...] */
#include "chat/calls/json_call.h"
#include "chat/dialects/table.h"

static tk_node_id calls(tk_call_grammar *self)
{
    return tk_json_call_items(self, TK_NODE_FAIL);
}

const tk_dialect_rules tk_firefunction_dialect = {
    .name = "firefunction",
    .open = "functools[",
    .separator = ",",
    .closers = {"]"},
    .read_call = tk_json_call_read,
    .calls = calls,
};
