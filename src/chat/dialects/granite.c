/* Granite 3. Asked to think, it also puts its answer in <response> tags. Granite 4 writes as Hermes does.
 *
 *     <|tool_call|>[{"name": "f", "arguments": {}}, ...] */
#include <string.h>

#include "chat/calls/json_call.h"
#include "chat/dialects/table.h"

#define OPEN "<|tool_call|>"
#define RESPONSE "<response>"

static tk_verdict read_header(const json_t *tools, const char *text, size_t size, bool is_last, tk_section *out)
{
    (void)tools;
    *out = (tk_section){TK_SECTION_CONTENT, strlen(RESPONSE)};
    const tk_verdict verdict = tk_marker_starts(RESPONSE, NULL, text, size);
    return verdict == TK_NOT_YET && is_last ? TK_NO : verdict;
}

static tk_node_id calls(tk_call_grammar *self)
{
    return tk_call_grammar_spaced(self, "[", tk_json_call_items(self, TK_NODE_FAIL));
}

static void write_calls(tk_buffer *out, const json_t *calls)
{
    for (size_t i = 0; i < json_array_size(calls); i++) {
        tk_buffer_append_text(out, i ? ", " : OPEN "[");
        tk_json_call_write(out, json_object_get(json_array_get(calls, i), "function"));
    }
    tk_buffer_append_text(out, "]");
}

const tk_dialect_rules tk_granite_dialect = {
    .name = "granite",
    .open = OPEN,
    .separator = ",",
    .closers = {"]"},
    .read_call = tk_json_call_read_item,
    .read_header = read_header,
    .section_end = "</response>",
    .calls = calls,
    .signature = OPEN,
    .write_calls = write_calls,
};
