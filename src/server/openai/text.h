/* The text of a plain completion, and its log-probabilities in the four lists that OpenAI has for them. With `echo`,
 * both start with the prompt. Each gives what is new, and NULL if memory runs out. */
#ifndef TK_OPENAI_TEXT_H
#define TK_OPENAI_TEXT_H

#include "server/completion.h"

json_t *tk_openai_text(const tk_completion *completion);
json_t *tk_openai_text_logprobs(tk_completion *completion);

#endif
