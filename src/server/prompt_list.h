/* A list of prompts in one request to /v1/completions, as evaluation harnesses send it. Each is answered as a request
 * of its own, and their replies become the choices of one. */
#ifndef TK_PROMPT_LIST_H
#define TK_PROMPT_LIST_H

#include "server/request/fields.h"

/* The body's prompts if it has several and is not streamed, or else NULL. Refuses a list past the limits. */
json_t *tk_prompt_list_read(const tk_fields *body);

/* Adds a reply's choice and usage to those before it, which are {} at first. Takes over both, as tk_with() does. */
json_t *tk_prompt_list_merge(json_t *merged, json_t *reply);

#endif
