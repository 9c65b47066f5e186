/* What a single answer and a chat share: the model's side of `run`, and a reply that is printed as it comes. */
#ifndef TK_RESPONDER_H
#define TK_RESPONDER_H

#include "cli/options/planning.h"
#include "cli/options/sampling.h"
#include "reply/stream.h"

typedef struct {
    tk_tokenizer *tokenizer;
    tk_chat_template *chat_template; /* NULL with --raw */
    tk_dialect *dialect;
    tk_vision *vision; /* NULL if no image can come */
    tk_runner runner;
    tk_scheduler *scheduler;
    atomic_bool is_interrupted; /* ends the reply under way */
    const tk_sampling *sampling;
    tk_generation_options generation; /* those options, over the model's defaults; the seed is the latest reply's */
    bool json;
} tk_responder;

/* Appends {"role", "content"} to the array. `text` is valid UTF-8. */
tk_status tk_messages_add(json_t *messages, const char *role, const char *text, size_t size_bytes, tk_error *err);

/* The same for the user's message, with the images before the text. `images` is an array of parts, or NULL. */
tk_status tk_messages_add_user(json_t *messages, json_t *images, const tk_buffer *text, tk_error *err);

/* The request for the next reply: to the messages, or if they are NULL, to continue the text. */
tk_reply_request tk_responder_request(tk_responder *responder, const json_t *messages, const tk_buffer *text);

/* Prints a stream that has been started, and a newline; or prints it as one line of JSON when it ends. If the model has
 * said anything, appends that to `messages`, which may be NULL. */
tk_status tk_responder_print(const tk_responder *responder, tk_reply_stream *stream, json_t *messages, tk_error *err);

#endif
