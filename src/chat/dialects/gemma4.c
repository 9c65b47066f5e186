/* Gemma 4. Keys are bare, and a string stands unescaped between two <|"|> tokens. For each call:
 *
 *     <|tool_call>call:f{city:<|"|>Rome<|"|>,days:3}<tool_call|> */
#include <string.h>

#include "chat/calls/notation_call.h"
#include "chat/dialects/table.h"

#define OPEN "<|tool_call>"
#define CLOSE "<tool_call|>"
#define CALL "call:"
#define CHANNEL "<|channel>"

static tk_verdict read_call(tk_call_scan *call, const char *text, size_t size)
{
    if (!call->name) {
        const tk_verdict starts = tk_marker_starts(OPEN CALL, NULL, text, size);
        if (starts != TK_YES) return starts;
        call->at = strlen(OPEN CALL);
    }
    return tk_notation_call_read(call, TK_SCHEMA_BARE_KEYS, text, size);
}

static tk_node_id calls(tk_call_grammar *self)
{
    tk_grammar *grammar = self->grammar;
    const tk_node_id call = tk_grammar_choice(grammar);
    const tk_node_id closing = tk_grammar_text(grammar, CLOSE, tk_call_grammar_end_or_more(self, OPEN, call));
    const tk_node_id named = tk_call_grammar_named(self, "", TK_NODE_RETURN, closing);
    tk_grammar_add_way(grammar, call, tk_grammar_text(grammar, CALL, named));
    return call;
}

const tk_dialect_rules tk_gemma4_dialect = {
    .name = "gemma4",
    .think = {CHANNEL "thought", "<channel|>", "\n", ""},
    .tokens = {CHANNEL, TK_RAW_QUOTE},
    .open = OPEN,
    .closers = {CLOSE},
    .read_call = read_call,
    .form = TK_SCHEMA_BARE_KEYS,
    .calls = calls,
    .text_joins_reasoning = true,
};
