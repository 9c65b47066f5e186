/* Hermes, Qwen 2.5, Qwen3, SmolLM3 and Granite 4, for each call:
 *
 *     <tool_call>{"name": "f", "arguments": {}}</tool_call> */
#include "chat/calls/json_call.h"
#include "chat/dialects/table.h"

#define OPEN "<tool_call>"
#define CLOSE "</tool_call>"

static tk_node_id calls(tk_call_grammar *self)
{
    const tk_node_id call = tk_grammar_choice(self->grammar);
    const tk_node_id closing = tk_call_grammar_spaced(self, CLOSE, tk_call_grammar_end_or_more(self, OPEN, call));
    const tk_node_id members = tk_json_call_members(self, tk_call_grammar_spaced(self, "}", closing));
    tk_grammar_add_way(self->grammar, call, tk_json_call_object(self, members));
    return call;
}

static void write_calls(tk_buffer *out, const json_t *calls)
{
    for (size_t i = 0; i < json_array_size(calls); i++) {
        tk_buffer_append_text(out, OPEN "\n");
        tk_json_call_write(out, json_object_get(json_array_get(calls, i), "function"));
        tk_buffer_append_text(out, "\n" CLOSE);
    }
}

const tk_dialect_rules tk_hermes_dialect = {
    .name = "hermes",
    .open = OPEN,
    .closers = {CLOSE},
    .read_call = tk_json_call_read,
    .calls = calls,
    .signature = OPEN,
    .write_calls = write_calls,
};
