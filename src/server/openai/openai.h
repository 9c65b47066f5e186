/* The parts of OpenAI's API that other APIs have adopted. */
#ifndef TK_OPENAI_H
#define TK_OPENAI_H

#include "server/api.h"

extern const tk_text_endpoint tk_openai_chat;

json_t *tk_openai_logprobs(const tk_completion *completion, bool with_ids); /* an entry for each new step */

/* {"error": {"message", "type", "param", "code"}}; NULL if memory runs out. */
json_t *tk_openai_describe_fault(const tk_fault *fault);

/* As a tk_text_endpoint's `keep_alive` and `fail`, for server-sent events. */
void tk_openai_keep_alive(tk_completion *completion, tk_buffer *out);
void tk_openai_fail(tk_completion *completion, const tk_fault *fault, tk_buffer *out);

#endif
