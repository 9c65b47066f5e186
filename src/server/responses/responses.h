/* What the two halves of the Responses API share. */
#ifndef TK_RESPONSES_H
#define TK_RESPONSES_H

#include "server/request/request.h"

/* Sets the request's `body`, and its `tool_origins`: for each name that the model sees, {"custom", "name"} and perhaps
 * "namespace". */
void tk_responses_read(const tk_served_model *served, const tk_fields *body, tk_api_request *request);

#endif
