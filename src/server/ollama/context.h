/* The `context` of /api/generate: token ids that a client passes from one call to the next, to keep a conversation.
 *
 * Ours holds the system text and then each question and answer, every one followed by an end token. It holds nothing of
 * the template, so it reads back as messages, and the next call is an ordinary chat for any template or back end. */
#ifndef TK_OLLAMA_CONTEXT_H
#define TK_OLLAMA_CONTEXT_H

#include "server/completion.h"

/* The chat that the body's `context`, `system` and `prompt` make, as Ollama's messages. A context that was made
 * elsewhere is taken as text that comes before the prompt. NULL sets the fault. */
json_t *tk_ollama_read_context(const tk_served_model *served, const tk_fields *body);

/* The context that follows such a chat and its answer. NULL if memory runs out. */
json_t *tk_ollama_write_context(const tk_served_model *served, const json_t *messages, const tk_blocks *answer);

#endif
