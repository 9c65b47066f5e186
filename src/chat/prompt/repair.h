/* Mends chats that the APIs allow and some templates refuse. These are tried only after a refusal, so a chat that a
 * template takes reaches it unchanged. The messages are in plain form. Each function returns false if memory ran out.
 */
#ifndef TK_CHAT_REPAIR_H
#define TK_CHAT_REPAIR_H

#include <stdbool.h>

#include <jansson.h>

/* Fills `out` with the messages, made to alternate between the user and the assistant and to start with the user, if
 * they speak at all. If
 * `skips_calls`, calls and results take no turn. */
bool tk_repair_turns(const json_t *messages, bool skips_calls, json_t *out);

/* Gives calls and results their ids, types and names, and the assistant's messages a reasoning, empty if need be.
 * Arguments become objects unless they are wanted as text. */
bool tk_repair_messages(json_t *messages, bool arguments_as_text);

/* Gives the tools, which the caller owns in full, the optional fields that they leave out. */
bool tk_repair_tools(json_t *tools);

#endif
