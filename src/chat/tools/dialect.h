/* What a dialect holds. */
#ifndef TK_TOOLS_DIALECT_H
#define TK_TOOLS_DIALECT_H

#include <pthread.h>

#include "chat/tools/history.h"
#include "chat/tools/request.h"
#include "chat/tools/syntax.h"
#include "chat/turn.h"
#include "text/schema/token_trie.h"

#define TK_MAX_SHOWN_TOKENS 8

struct tk_dialect {
    const tk_chat_template *chat_template;
    const tk_tokenizer *tokenizer;
    tk_history_habits habits;
    tk_call_format format;
    tk_think_tags think;
    bool reasons; /* so a constrained reply may start with reasoning */
    int32_t shown[TK_MAX_SHOWN_TOKENS];
    size_t n_shown;
    pthread_mutex_t trie_lock;
    tk_token_trie *trie; /* NULL until tk_dialect_index_tokens() */
};

/* Builds the trie unless that is done. It is left until a constraint needs it, to keep starting quick. */
tk_status tk_dialect_index_tokens(const tk_dialect *dialect, tk_error *err);

typedef enum {
    TK_THINKING_UNKNOWN, /* the model may open its reasoning */
    TK_THINKING_OPENED,  /* the prompt has */
    TK_THINKING_CLOSED,  /* the prompt has opened and closed it, or there is none */
} tk_thinking;

/* Defined in constraint.c. Keeps nothing of the demands. */
tk_status tk_constraint_create(const tk_dialect *dialect, const tk_demands *demands, tk_thinking thinking,
                               int reasoning_budget, tk_constraint **out, tk_error *err);

/* Follows the start of the reply, which the client wrote. */
tk_status tk_constraint_skip(tk_constraint *constraint, const char *text, size_t size_bytes, tk_error *err);

#endif
