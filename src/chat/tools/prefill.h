/* A last message of the assistant's, as the start of the reply that the model goes on with. */
#ifndef TK_TOOLS_PREFILL_H
#define TK_TOOLS_PREFILL_H

#include "chat/tools/dialect.h"

/* Start from {0}, which is none. */
typedef struct {
    json_t *message;                   /* in plain form */
    const json_t *reasoning, *content; /* its strings; NULL where they are empty or cannot be used */
} tk_prefill;

/* Leaves out->message NULL unless the request's last message is to be continued. The caller releases that. */
tk_status tk_prefill_read(const tk_dialect *dialect, const tk_turn_request *request, tk_prefill *out, tk_error *err);

/* Whether it starts with the answer, so that it is too late to reason. */
bool tk_prefill_skips_reasoning(const tk_prefill *prefill, const tk_dialect *dialect);

/* Appends it to the turn's prompt, and takes the turn's parser and constraint through it. */
tk_status tk_prefill_apply(const tk_prefill *prefill, const tk_dialect *dialect, tk_thinking thinking, tk_turn *turn,
                           tk_error *err);

#endif
