/* The chat of `troika run`. */
#ifndef TK_CLI_CONVERSATION_H
#define TK_CLI_CONVERSATION_H

#include "cli/responder.h"

/* Returns when the user leaves, or on a failure that the next turn would meet again. `system` may be NULL. */
/* `history` is the messages that it starts with, or NULL. `images` is an array of parts for the first message. */
tk_status tk_conversation_run(tk_responder *responder, const char *system, json_t *history, json_t *images,
                              tk_error *err);

#endif
