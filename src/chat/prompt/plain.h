/* Checks OpenAI-shaped messages, and copies them into one plain form: no null fields, content as a string, and the
 * calls' arguments and ids as the template wants them. The caller releases the copy, also after a failure. */
#ifndef TK_CHAT_PLAIN_H
#define TK_CHAT_PLAIN_H

#include "chat/prompt/habits.h"

tk_status tk_message_plain(const json_t *given, const tk_habits *habits, json_t **out, tk_error *err);
tk_status tk_messages_plain(const json_t *given, const tk_habits *habits, json_t **out, tk_error *err);

#endif
