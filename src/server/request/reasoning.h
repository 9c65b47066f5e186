/* Reads the limits that a request puts on reasoning. Clients spell them in many ways, and the lowest wins. */
#ifndef TK_REASONING_H
#define TK_REASONING_H

#include "chat/turn.h"
#include "server/request/fields.h"

/* The spellings of OpenAI and of other local servers, and the template's variables, which hold one. */
void tk_read_reasoning(const tk_fields *body, tk_turn_request *chat);

void tk_read_reasoning_effort(const tk_fields *fields, const char *name, tk_turn_request *chat);
void tk_read_reasoning_budget(const tk_fields *fields, const char *name, tk_turn_request *chat); /* in tokens */
void tk_read_thinking_switch(const tk_fields *fields, const char *name, tk_turn_request *chat);

#endif
