/* A last message of the assistant's, as the start of the reply that the model goes on with. */
#ifndef TK_CHAT_PREFILL_H
#define TK_CHAT_PREFILL_H

#include "chat/dialect_parts.h"

/* Start from {0}, which is none. */
typedef struct {
    json_t *message;                   /* in plain form */
    const json_t *reasoning, *content; /* its strings; NULL where they are empty or cannot be used */
} tk_prefill;

/* Leaves out->message NULL unless the last message can be continued. The caller releases that. */
tk_status tk_prefill_read(const tk_dialect *dialect, const json_t *messages, bool thinks, tk_prefill *out,
                          tk_error *err);

/* Whether it starts with the answer, so that it is too late to reason. */
bool tk_prefill_skips_reasoning(const tk_prefill *prefill, const tk_dialect *dialect);

/* `must_open` unless the prompt has already opened the reasoning. */
void tk_prefill_append(const tk_prefill *prefill, const tk_dialect *dialect, bool must_open, tk_prompt *prompt);

#endif
