/* What is served: one model, and the defaults for its requests. Every connection's thread reads it. */
#ifndef TK_SERVICE_H
#define TK_SERVICE_H

#include "chat/turn.h"
#include "engine/batch/scheduler.h"
#include "service/route/fleet.h"

typedef struct {
    const char *model_name, *model_path;
    bool is_gguf;
    const char *backend; /* for X-Troika-Backend, in replies that are not routed */
    int64_t created_s;   /* Unix time */
    const tk_engine *engine;
    const tk_tokenizer *tokenizer;
    const tk_chat_template *chat_template; /* NULL if there is none */
    const tk_dialect *dialect;
    tk_scheduler *scheduler;
    tk_fleet *fleet;
    int max_streams;

    tk_generation_options defaults;
    bool fixed_seed;      /* otherwise a request without a seed draws one */
    int reasoning_budget; /* the most that any request gets, or TK_REASONING_UNLIMITED */
    bool continues_chats; /* OpenAI's chat continues a last message of the assistant's */
    float keep_alive_s;   /* how long a stream may be silent; 0 or less for ever */
} tk_service;

#endif
