/* LFM2 and LFM2.5, which call as Python does:
 *
 *     <|tool_call_start|>[f(city="Rome", days=3), ...]<|tool_call_end|> */
#include <string.h>

#include "chat/calls/notation_call.h"
#include "chat/dialects/table.h"
#include "text/schema/notation.h"

#define OPEN "<|tool_call_start|>"
#define CLOSE "<|tool_call_end|>"

static tk_verdict read_call(tk_call_scan *call, const char *text, size_t size)
{
    if (!call->name) call->at += strspn(text + call->at, TK_SPACES "[");
    return tk_notation_call_read(call, TK_SCHEMA_PYTHON, text, size);
}

static tk_node_id calls(tk_call_grammar *self)
{
    tk_grammar *grammar = self->grammar;
    const tk_node_id call = tk_grammar_choice(grammar);
    tk_node_id end = tk_grammar_text(grammar, "]" CLOSE, TK_NODE_RETURN);
    if (!self->demands->single_call) end = tk_grammar_either(grammar, end, tk_json_text_comma(&self->text, call));
    tk_grammar_add_way(grammar, call, tk_call_grammar_named(self, "", TK_NODE_RETURN, end));
    return tk_grammar_text(grammar, "[", call);
}

static void write_call(tk_buffer *out, const json_t *function)
{
    tk_buffer_printf(out, "%s(", json_string_value(json_object_get(function, "name")));
    const char *comma = "", *key;
    size_t key_bytes;
    json_t *value;
    json_object_keylen_foreach (json_object_get(function, "arguments"), key, key_bytes, value) {
        tk_buffer_append_text(out, comma);
        tk_notation_spell_key(out, key, key_bytes, TK_SCHEMA_PYTHON);
        tk_buffer_append_text(out, "=");
        tk_notation_spell(out, value, TK_SCHEMA_PYTHON);
        comma = ", ";
    }
    tk_buffer_append_text(out, ")");
}

static void write_calls(tk_buffer *out, const json_t *calls)
{
    for (size_t i = 0; i < json_array_size(calls); i++) {
        tk_buffer_append_text(out, i ? ", " : OPEN "[");
        write_call(out, json_object_get(json_array_get(calls, i), "function"));
    }
    tk_buffer_append_text(out, "]" CLOSE);
}

const tk_dialect_rules tk_lfm_dialect = {
    .name = "lfm",
    .open = OPEN,
    .separator = ",",
    .closers = {"]", CLOSE},
    .read_call = read_call,
    .form = TK_SCHEMA_PYTHON,
    .calls = calls,
    .signature = "List of tools: ",
    .write_calls = write_calls,
};
