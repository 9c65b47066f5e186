/* Answers an exchange from the back end that the router picks, whole or streamed, for as long as the client stays. */
#ifndef TK_RESPOND_H
#define TK_RESPOND_H

#include "server/api.h"
#include "server/http/http.h"

#define TK_BACKEND_HEADER "X-Troika-Backend"

/* Replies, sets the exchange's fault, or finds that the client has left. Keeps a reference to `body`. */
void tk_respond(const tk_served_model *served, const tk_text_endpoint *endpoint, json_t *body, tk_exchange *exchange);

/* The size of the prompt that this request would get, whether or not it fits the context. */
int tk_count_prompt_tokens(const tk_served_model *served, const tk_text_endpoint *endpoint, const tk_fields *body);

/* Appends the reply's counts and times, for the log. Both accept an exchange that tk_respond() never saw. */
void tk_respond_describe(const tk_exchange *exchange, tk_buffer *out);
void tk_respond_end(tk_exchange *exchange); /* so that the exchange can be answered afresh */

/* The same, and sets *text to the prompt as a new JSON string, unless there is a fault. */
int tk_render_prompt(const tk_served_model *served, const tk_text_endpoint *endpoint, const tk_fields *body,
                     json_t **text);

#endif
