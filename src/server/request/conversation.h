/* Builds a chat in OpenAI's shape, which is that of the one request type, for the APIs that have another.
 *
 * Neighbouring messages of one speaker become one. A system message after the start joins the user's side, since many
 * templates take only one, and moving it to the front would change the prompt's start and defeat the cache. */
#ifndef TK_CONVERSATION_H
#define TK_CONVERSATION_H

#include "server/request/request.h"

typedef enum { TK_SYSTEM, TK_USER, TK_ASSISTANT, TK_TOOL } tk_speaker;

/* Start from {request, fault}. Running out of memory sets the fault. */
typedef struct {
    tk_api_request *request;
    tk_fault *fault;

    /* Private. */
    json_t *messages, *tools;
    json_t *message;          /* the last, whose texts are still in the buffers */
    tk_speaker speaker, next; /* of that, and of the text to come */
    json_t *parts;            /* of that message, up to its last image; NULL if it has none */
    tk_buffer content, reasoning;
    const char *separator; /* before the next text */
    size_t n_calls, n_answered;
} tk_conversation;

/* Says who speaks next. The message exists once it is given something. */
void tk_conversation_turn(tk_conversation *conversation, tk_speaker speaker);

/* Each takes a JSON string, or NULL for none. */
void tk_conversation_text(tk_conversation *conversation, const json_t *text);
void tk_conversation_reasoning(tk_conversation *conversation, const json_t *text);

/* Adds text of the server's own. */
void tk_conversation_note(tk_conversation *conversation, const char *text);

/* Takes over an image part (image/data_url.h), for a request that `takes_images`. */
void tk_conversation_image(tk_conversation *conversation, json_t *part);

/* For a part that the model cannot read. It is refused, except in a tool's result: an agent cannot take that back, so
 * the model is told instead. `type` is the field's value, or NULL. */
void tk_conversation_unreadable(tk_conversation *conversation, const tk_fields *part, const char *field,
                                const char *type);

/* `arguments` is an object, JSON text or NULL. Without an id, calls are numbered and results answer them in order. */
void tk_conversation_call(tk_conversation *conversation, const char *id, const char *name, const json_t *arguments);

/* Starts a tool's result, to which text is then added. `name` may be NULL. */
void tk_conversation_result(tk_conversation *conversation, const char *id, const char *name);

/* Lists the tool that these fields describe, under that name. */
void tk_conversation_tool(tk_conversation *conversation, const char *name, const tk_fields *tool,
                          const char *schema_field);

/* "auto", "none" or "required"; or the one tool to call. */
void tk_conversation_choose(tk_conversation *conversation, const char *choice);
void tk_conversation_choose_tool(tk_conversation *conversation, const char *name);

/* The reply must fit the schema; if that is NULL, be any object. */
void tk_conversation_demand_json(tk_conversation *conversation, const json_t *schema);

/* Gives the chat to the request, and frees the rest. */
void tk_conversation_finish(tk_conversation *conversation);

#endif
