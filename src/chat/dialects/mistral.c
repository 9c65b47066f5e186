/* Mistral Nemo and Mistral 7B v0.3. The id may be left out:
 *
 *     [TOOL_CALLS][{"name": "f", "arguments": {}, "id": "abcDEF123"}, ...] */
#include "chat/calls/json_call.h"
#include "chat/dialects/table.h"

static tk_node_id calls(tk_call_grammar *self)
{
    tk_grammar *grammar = self->grammar;
    tk_node_id id = tk_call_grammar_short_id(self, tk_grammar_text(grammar, "\"", TK_NODE_RETURN));
    id = tk_json_text_comma(&self->text, tk_call_grammar_key(self, "\"id\"", tk_grammar_text(grammar, "\"", id)));
    return tk_call_grammar_spaced(self, "[", tk_json_call_items(self, id));
}

const tk_dialect_rules tk_mistral_dialect = {
    .name = "mistral",
    .open = "[TOOL_CALLS]",
    .separator = ",",
    .closers = {"]"},
    .read_call = tk_json_call_read_item,
    .calls = calls,
    .short_ids = true,
};
