/* What agents send for the hosted services that they were written for, and a local model must not be given. */
#ifndef TK_AGENTS_H
#define TK_AGENTS_H

#include "server/request/request.h"

/* Cuts the line "x-anthropic-billing-header: ..." out of the system messages. It changes with every request, so no
 * prefix past it could be reused. */
void tk_drop_billing_headers(json_t *messages, tk_fault *fault);

/* Stands in a tool's result for a part that the model cannot read. An agent cannot take that back, so it is not
 * refused. */
#define TK_LEFT_OUT_NOTE "[A part of this result is left out: you can read only text.]"

/* Puts that note in place of such parts, in messages of OpenAI's shape. */
void tk_replace_unreadable_results(json_t *messages, bool takes_images, tk_fault *fault);

/* Notes that a tool of this type, which only the API's own served could run or describe, was left out. */
void tk_skip_hosted_tool(tk_api_request *request, const char *type);

/* Appends those notes, for the log, in words that are not the client's. */
void tk_describe_skipped_tools(const tk_api_request *request, tk_buffer *out);

#endif
