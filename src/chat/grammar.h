/* The grammar of a whole reply: reasoning, then free text, tool calls or a JSON value. */
#ifndef TK_CHAT_GRAMMAR_H
#define TK_CHAT_GRAMMAR_H

#include "chat/demands.h"
#include "chat/dialect_parts.h"
#include "text/schema/grammar.h"

typedef struct {
    tk_grammar grammar;
    tk_node_id answer;    /* what follows the reasoning */
    tk_node_id reasoning; /* what follows the opening tag */
    tk_node_id either;    /* an answer, with or without reasoning first */
} tk_reply_grammar;

/* The caller frees out->grammar, also after a failure. */
tk_status tk_reply_grammar_build(const tk_dialect *dialect, const tk_demands *demands, tk_reply_grammar *out,
                                 tk_error *err);

#endif
