/* Llama 3.1 to 3.3. One call, as the whole answer or after <|python_tag|>:
 *
 *     {"name": "f", "parameters": {}} */
#include "chat/calls/json_call.h"
#include "chat/dialects/table.h"

#define KEY(name) TK_GAP "\"" name "\"" TK_GAP ":" TK_GAP
#define NAMED KEY("name") "\"" TK_NAME "\""

static tk_node_id calls(tk_call_grammar *self)
{
    const tk_node_id end = tk_call_grammar_spaced(self, "}", TK_NODE_RETURN);
    const tk_node_id members = tk_json_call_members(self, end);
    const tk_node_id kind = tk_grammar_text(self->grammar, "\"function\"", tk_json_text_comma(&self->text, members));
    const tk_node_id typed = tk_call_grammar_key(self, "\"type\"", kind);
    return tk_json_call_object(self, tk_grammar_either(self->grammar, members, typed));
}

const tk_dialect_rules tk_llama3_dialect = {
    .name = "llama3",
    .open = "<|python_tag|>",
    .reply_starts = {"{" NAMED, "{" KEY("type") "\"function\"" TK_GAP "," NAMED},
    .read_call = tk_json_call_read,
    .calls = calls,
};
