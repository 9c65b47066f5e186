/* What a dialect holds, for the files of this folder. */
#ifndef TK_CHAT_DIALECT_PARTS_H
#define TK_CHAT_DIALECT_PARTS_H

#include <pthread.h>

#include "chat/dialect.h"
#include "chat/prompt/habits.h"
#include "text/schema/token_trie.h"

#define TK_MAX_SHOWN_TOKENS (TK_DIALECT_MAX_TOKENS + 7)

struct tk_dialect {
    const tk_chat_template *chat_template;
    const tk_tokenizer *tokenizer;
    const tk_dialect_rules *rules;
    tk_habits with_tools, without_tools;
    const tk_think_tags *think;
    bool reasons; /* so a constrained reply may start with reasoning */
    int32_t shown[TK_MAX_SHOWN_TOKENS];
    size_t n_shown;
    pthread_mutex_t trie_lock;
    tk_token_trie *trie; /* NULL until tk_dialect_index_tokens() */
};

/* Builds the trie unless that is done. It is left until a constraint needs it, to keep starting quick. */
tk_status tk_dialect_index_tokens(const tk_dialect *dialect, tk_error *err);

#endif
