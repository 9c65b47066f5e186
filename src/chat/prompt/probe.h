/* Learns a template's habits and its dialect, by rendering small made-up chats. */
#ifndef TK_CHAT_PROBE_H
#define TK_CHAT_PROBE_H

#include "chat/prompt/habits.h"
#include "chat/template.h"

/* A model may have another template for chats with tools, so there are two sets of habits. Both have the same rules. */
tk_status tk_probe_habits(const tk_chat_template *chat_template, tk_habits *with_tools, tk_habits *without_tools,
                          tk_error *err);

/* Sets *out if the template opens reasoning, writes it back, or takes it out of earlier turns. */
tk_status tk_probe_reasoning(const tk_chat_template *chat_template, const tk_habits *habits, const tk_think_tags *think,
                             bool *out, tk_error *err);

#endif
