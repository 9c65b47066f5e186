/* Reads what a request asks of the reasoning: an effort, a budget or a switch. Clients spell these in many ways, and
 * the lowest wins. */
#ifndef TK_REASONING_H
#define TK_REASONING_H

#include "server/request/request.h"

/* The spellings that every API takes, and the template's variables, which hold one. */
void tk_read_reasoning(const tk_served_model *served, const tk_fields *body, tk_api_request *request);

void tk_read_reasoning_effort(const tk_fields *fields, const char *name, tk_turn_request *chat);

#endif
