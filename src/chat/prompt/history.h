/* Reshapes a chat so that a template with these habits loses none of it. */
#ifndef TK_CHAT_HISTORY_H
#define TK_CHAT_HISTORY_H

#include "chat/prompt/habits.h"

/* Changes or replaces `*messages`, which are in plain form (plain.h). `tools` may be NULL. With `takes_turns`, the user
 * and the assistant are made to alternate. Appends to `markup` as tk_chat has it. False if memory ran out. */
bool tk_history_adapt(json_t **messages, const json_t *tools, const tk_habits *habits, bool takes_turns,
                      json_t *markup);

#endif
