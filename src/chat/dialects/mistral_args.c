/* Mistral Small 3.2, Devstral and Ministral 3, for each call. The id may be left out:
 *
 *     [TOOL_CALLS]f[CALL_ID]abcDEF123[ARGS]{} */
#include <string.h>

#include "base/util.h"
#include "chat/calls/json_call.h"
#include "chat/dialects/table.h"
#include "file/json_value.h"

#define OPEN "[TOOL_CALLS]"
#define ID "[CALL_ID]"
#define ARGUMENTS "[ARGS]"

enum { MAX_HEADER_BYTES = 2 * TK_MAX_TOOL_NAME_BYTES };

static tk_verdict read_call(tk_call_scan *call, const char *text, size_t size)
{
    if (!call->name) {
        const char *header = text + call->at;
        const size_t known = TK_MIN(size - call->at, MAX_HEADER_BYTES);
        const char *end = memmem(header, known, ARGUMENTS, strlen(ARGUMENTS));
        if (!end) return known < MAX_HEADER_BYTES ? TK_NOT_YET : TK_NO;
        const char *name = header + strspn(header, TK_SPACES);
        call->name = tk_value_key(call->tools, name, strcspn(name, "["));
        if (!call->name) return TK_NO;
        call->at = (size_t)(end - text) + strlen(ARGUMENTS);
    }
    return tk_json_call_read_arguments(call, text, size);
}

static tk_node_id calls(tk_call_grammar *self)
{
    tk_grammar *grammar = self->grammar;
    const tk_node_id call = tk_grammar_choice(grammar), marker = tk_grammar_text(grammar, ARGUMENTS, TK_NODE_RETURN);
    const tk_node_id with_id = tk_grammar_text(grammar, ID, tk_call_grammar_short_id(self, marker));
    const tk_node_id between = tk_grammar_either(grammar, marker, with_id);
    const tk_node_id after = tk_call_grammar_end_or_more(self, OPEN, call);
    tk_grammar_add_way(grammar, call, tk_call_grammar_named(self, "", between, after));
    return call;
}

const tk_dialect_rules tk_mistral_args_dialect = {
    .name = "mistral-args",
    .tokens = {ID, ARGUMENTS},
    .open = OPEN,
    .read_call = read_call,
    .calls = calls,
    .short_ids = true,
};
