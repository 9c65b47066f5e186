#include "chat/calls/call_grammar.h"

#include "chat/calls/call.h"

tk_node_id tk_call_grammar_spaced(tk_call_grammar *self, const char *text, tk_node_id next)
{
    return tk_json_text_space(&self->text, tk_grammar_text(self->grammar, text, next));
}

tk_node_id tk_call_grammar_key(tk_call_grammar *self, const char *key, tk_node_id next)
{
    return tk_grammar_text(self->grammar, key, tk_json_text_colon(&self->text, next));
}

tk_node_id tk_call_grammar_named(tk_call_grammar *self, const char *name_end, tk_node_id between, tk_node_id next)
{
    tk_grammar *grammar = self->grammar;
    tk_node_id any = TK_NODE_FAIL;
    for (tk_grammar_tool *tool = self->tools; tool < self->tools + self->n_tools; tool++) {
        tool->after_name = tk_grammar_call(grammar, between, tk_grammar_call(grammar, tool->arguments, next));
        const tk_node_id rest = tk_grammar_text(grammar, name_end, tool->after_name);
        any = tk_grammar_either(grammar, any, tk_grammar_text(grammar, tool->name, rest));
    }
    return any;
}

tk_node_id tk_call_grammar_end_or_more(tk_call_grammar *self, const char *marker, tk_node_id call)
{
    if (self->demands->single_call) return TK_NODE_RETURN;
    tk_grammar *grammar = self->grammar;
    const tk_node_id either = tk_grammar_either(grammar, TK_NODE_RETURN, tk_grammar_text(grammar, marker, call));
    /* An untrained model writes a newline out of habit, and after one would rather call again than end. */
    return self->is_native ? tk_json_text_space(&self->text, either) : either;
}

tk_node_id tk_call_grammar_short_id(tk_call_grammar *self, tk_node_id next)
{
    tk_grammar *grammar = self->grammar;
    for (int i = 0; i < TK_SHORT_ID_LENGTH; i++) {
        tk_node_id symbol = tk_grammar_byte(grammar, '0', '9', next);
        symbol = tk_grammar_either(grammar, symbol, tk_grammar_byte(grammar, 'a', 'z', next));
        next = tk_grammar_either(grammar, symbol, tk_grammar_byte(grammar, 'A', 'Z', next));
    }
    return next;
}
