/* Fill-in-the-middle: the prompt that asks a code model for what goes between a prefix and a suffix. */
#ifndef TK_INFILL_H
#define TK_INFILL_H

#include "server/request/request.h"

bool tk_can_infill(const tk_served_model *served);

/* Both make the request's prompt, once its length has been read. The first takes llama-server's `input_prefix`,
 * `input_suffix`, `input_extra` and `prompt`, and the second a `prompt` and a `suffix`. */
void tk_read_infill(const tk_served_model *served, const tk_fields *body, tk_api_request *request);
void tk_read_suffixed_prompt(const tk_served_model *served, const tk_fields *body, tk_api_request *request);

/* One that is not empty. Set the request's `takes_suffix` from this before its other fields are read. */
bool tk_has_suffix(const tk_fields *body);

#endif
