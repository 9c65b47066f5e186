/* Keeps one reply within its schema, call format and reasoning budget, by masking logits. Made by chat/turn.h. For
 * each token: mask, sample, accept. One thread at a time. */
#ifndef TK_CONSTRAINT_H
#define TK_CONSTRAINT_H

#include <stdint.h>

#include "base/error.h"
#include "chat/demands.h"
#include "chat/dialect.h"

typedef struct tk_constraint tk_constraint;

typedef enum {
    TK_THINKING_UNKNOWN, /* the model may open its reasoning */
    TK_THINKING_OPENED,  /* the prompt has */
    TK_THINKING_CLOSED,  /* the prompt has opened and closed it, or there is none */
} tk_thinking;

/* Keeps nothing of the demands. A negative budget is no limit. */
tk_status tk_constraint_create(const tk_dialect *dialect, const tk_demands *demands, tk_thinking thinking,
                               int reasoning_budget, tk_constraint **out, tk_error *err);

/* Follows the start of the reply, which the client wrote. */
tk_status tk_constraint_skip(tk_constraint *constraint, const char *text, size_t size_bytes, tk_error *err);

/* Sets the logit of every token that may not come next to -INFINITY, and leaves at least one. The tokens that end a
 * turn are allowed only where the reply may end, and are all that is allowed where it must. */
tk_status tk_constraint_mask(tk_constraint *constraint, float *logits, int n_logits, tk_error *err);

/* TK_INVALID if the token does not fit, after which the constraint is of no more use. */
tk_status tk_constraint_accept(tk_constraint *constraint, int32_t token, tk_error *err);

void tk_constraint_destroy(tk_constraint *constraint);

#endif
