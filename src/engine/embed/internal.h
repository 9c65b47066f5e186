/* What the embedder's files share. */
#ifndef TK_EMBED_INTERNAL_H
#define TK_EMBED_INTERNAL_H

#include <pthread.h>

#include "engine/embed/embedder.h"

struct tk_embed_input {
    size_t first_token;
    int n_tokens;
    int second_segment; /* as in tk_input */
};

struct tk_embedder {
    tk_engine *engine;
    const tk_model *model;
    const tk_tokenizer *tokenizer;
    tk_embedder_info info;
    int32_t closer;      /* follows each text; or -1 */
    char *rerank_prompt; /* a causal reranker's, with {query} and {document}; otherwise NULL */

    /* Callers draw tickets, so that a large batch does not keep the others waiting. */
    pthread_mutex_t mutex;
    pthread_cond_t turn_ended;
    unsigned next_ticket, serving;
};

#endif
