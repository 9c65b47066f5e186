/* The reply seam: messages go in, and events come out. `run`, the library and every HTTP API ask for a reply with a
 * tk_reply_request, and every back end answers with tk_reply_events.
 *
 * The events of a reply come in this order, and the last is END unless the reply fails:
 *
 *     PROMPT_TOKEN ...                          only if the request asks for the prompt's log-probabilities
 *     (REASONING | TEXT | CALL | TOKEN) ...     a TOKEN follows the parts that it completed
 *     END
 *
 * The parts do not depend on who reads them or how fast, except in where their text is cut. Text is whole UTF-8
 * characters, and never holds a control token or any part of the stop string that ended it. Stop strings are not looked
 * for in the reasoning. A back end that sees no tokens, such as an upstream, gives no TOKEN events.
 *
 * A failure is a status, not an event. reply/stream.h makes the events from a model's tokens. */
#ifndef TK_REPLY_H
#define TK_REPLY_H

#include "chat/turn.h"
#include "engine/cache/prefix_set.h"
#include "engine/generate.h"

/* Borrows everything that it points to. The prompt is the first of `chat.messages`, `text` and `tokens` that is set. */
typedef struct {
    tk_turn_request chat;
    const struct tk_vision *vision; /* for the chat's images, which are "image_url" parts with data URLs; or NULL */
    const char *text;               /* to continue, with no template; a control token's spelling becomes that token */
    size_t text_bytes;
    tk_tokens tokens;     /* with generation.starts_text, they are a chat's prompt, and the reply may have reasoning */
    const json_t *schema; /* that the whole continuation of a text or of tokens must fit, or NULL */

    tk_generation_options generation;
    int top_logprobs;        /* how many of the likeliest tokens each token's event lists */
    bool no_cache;           /* neither reads the prefix cache nor adds to it */
    bool no_store;           /* nothing of it may reach a disk */
    tk_prefix_id cache_salt; /* prefixes are shared only among requests that have the same; zero without API keys */
} tk_reply_request;

typedef enum {
    TK_REPLY_PROMPT_TOKEN, /* one for each of the prompt's tokens but the first */
    TK_REPLY_REASONING,
    TK_REPLY_TEXT,
    TK_REPLY_CALL,
    TK_REPLY_TOKEN, /* one for each chosen token, so also for those that end the reply */
    TK_REPLY_END,
} tk_reply_event_kind;

/* A call is one event, unless the request streams calls and this one is long. Then it comes in pieces, and a reply that
 * is cut off may end before the last. */
typedef struct {
    int index; /* from 0 */
    const char *id, *name;
    bool is_continued;  /* an earlier event had the start of the arguments */
    bool is_unfinished; /* a later one has more */
} tk_reply_call;

/* Its pointers last until the listener returns, except for `reply`. */
typedef struct {
    tk_reply_event_kind kind;

    /* Not NUL-terminated. REASONING and TEXT: more of it, never empty. CALL: the arguments, a JSON object, or their
     * next piece. TOKEN and END: more of the reply as the model wrote it, with any tags that are text; often nothing.
     * Reasoning that the model sets off by control tokens is put in <think> tags. */
    const char *text;
    size_t text_bytes;

    tk_reply_call call; /* CALL */

    /* PROMPT_TOKEN and TOKEN. The log-probability is set if it was asked for, and `top` has the likeliest first. */
    tk_token_logprob token;
    const tk_token_logprob *top;
    int n_top;
    bool is_reasoning; /* TOKEN: it was chosen within the reasoning */
    int cached_tokens; /* TOKEN: of the prompt */

    const tk_reply *reply; /* END: why it ended, with counts and times. It lasts as long as whatever gave the event. */
} tk_reply_event;

typedef struct {
    void (*hear)(void *context, const tk_reply_event *event);
    void *context;
} tk_reply_listener;

#endif
