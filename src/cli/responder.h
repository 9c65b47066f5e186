/* What a single answer and a chat share: messages become tokens, and tokens get a printed reply. */
#ifndef TK_RESPONDER_H
#define TK_RESPONDER_H

#include "chat/template.h"
#include "cli/options/planning.h"
#include "cli/options/sampling.h"

typedef struct {
    tk_tokenizer *tokenizer;
    tk_chat_template *chat_template; /* NULL with --raw */
    tk_runner runner;
    const tk_sampling *sampling;
    tk_generation_options generation; /* those options, over the model's defaults */
    bool json;
    uint64_t seed; /* of the latest reply */
} tk_responder;

/* Appends {"role", "content"} to the array. `text` is valid UTF-8. */
tk_status tk_messages_add(json_t *messages, const char *role, const char *text, size_t size_bytes, tk_error *err);

/* Replaces `out` with the prompt for the assistant's next turn. `system` may be NULL. */
tk_status tk_responder_encode(const tk_responder *responder, const char *system, json_t *messages, tk_tokens *out,
                              tk_error *err);

tk_status tk_responder_start(tk_responder *responder, const tk_tokens *prompt, tk_generation **out, tk_error *err);

/* Streams the reply and a newline, or prints it as one line of JSON when it ends. `cancel` may be NULL. */
tk_status tk_responder_reply(const tk_responder *responder, tk_generation *generation, const atomic_bool *cancel,
                             tk_error *err);

#endif
