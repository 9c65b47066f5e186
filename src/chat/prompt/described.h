/* Puts tools, calls and results into the messages' text, for templates that do not write them. The messages are in
 * plain form. Each function returns false if memory ran out. */
#ifndef TK_CHAT_DESCRIBED_H
#define TK_CHAT_DESCRIBED_H

#include "chat/prompt/habits.h"

/* Ends the system message, which it adds if need be, with the tools and how to call them. `tools` is NULL if the
 * template lists them. */
bool tk_describe_tools(json_t *messages, const json_t *tools);

/* Fills `out` with the messages, in which results have become the user's text. */
bool tk_spell_out_results(const json_t *messages, const tk_habits *habits, bool offers_tools, json_t *out);

/* Makes calls the end of the assistant's text, and notes their markers in `markup` (see tk_chat). */
bool tk_spell_out_calls(json_t *messages, const tk_dialect_rules *rules, json_t *markup);

#endif
