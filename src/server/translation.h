/* For a client whose API no upstream is known to have: its request as one of OpenAI's, and OpenAI's reply as the parts
 * of a completion, which the client's API then formats as it would the engine's. */
#ifndef TK_TRANSLATION_H
#define TK_TRANSLATION_H

#include "server/completion.h"

/* Start from {completion}. */
typedef struct {
    tk_completion *completion;
    int64_t start_ns;
    json_t *calls; /* those so far, of {"index", "id", "name", "arguments"}; the last is a list of pieces */
    tk_reply reply;
} tk_translation;

/* The body for /v1/chat/completions if the request is a chat, or else for /v1/completions. NULL if memory runs out. */
json_t *tk_translation_request(tk_translation *translation);

/* Takes in a whole reply or one event of a stream. TK_LIMIT past 1,024 calls. */
tk_status tk_translation_take(tk_translation *translation, const json_t *reply, tk_error *err);

/* Ends the completion, which then points into the translation. False if memory ran out. */
bool tk_translation_finish(tk_translation *translation, const tk_report *report);

void tk_translation_free(tk_translation *translation);

#endif
