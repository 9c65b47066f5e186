/* Ollama's clients send their whole history, and expect the server to forget the oldest turns when it grows too long.
 */
#ifndef TK_OLLAMA_TRUNCATE_H
#define TK_OLLAMA_TRUNCATE_H

#include "server/api.h"

/* As tk_respond(), for a body with `messages`. Unless its `truncate` is false, a chat that leaves a reply too little
 * room loses its oldest whole turns. System messages and the last turn always stay. */
void tk_ollama_respond_truncating(const tk_served_model *served, const tk_text_endpoint *endpoint, json_t *body,
                                  tk_exchange *exchange);

#endif
