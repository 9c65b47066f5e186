/* Computes a constraint's masks on a thread of their own, so that a slow schema holds up no reply but its own. */
#ifndef TK_REPLY_MASKER_H
#define TK_REPLY_MASKER_H

#include "chat/constraint.h"
#include "engine/batch/scheduler.h"

typedef struct tk_masker tk_masker;

/* Starts on the first mask. The constraint is the masker's to use until it is destroyed. */
tk_status tk_masker_create(tk_constraint *constraint, int n_tokens, tk_masker **out, tk_error *err);
void tk_masker_destroy(tk_masker *masker); /* waits for the mask in progress */

tk_steering tk_masker_steering(tk_masker *masker);

#endif
