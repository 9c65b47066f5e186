/* What a request needs of a back end that does its own sampling, for the answers of find_lack(). */
#ifndef TK_BACKEND_NEEDS_H
#define TK_BACKEND_NEEDS_H

#include "service/backend/backend.h"

bool tk_offers_tools(const tk_turn_request *chat);
bool tk_ends_with_assistant(const tk_turn_request *chat); /* whose message could be continued */

/* Whether the reply must fit a schema, or be JSON. */
bool tk_needs_format(const tk_reply_request *request);

/* Whether a tool must be called, or a call's arguments must fit their schema. */
bool tk_needs_strict_calls(const tk_turn_request *chat);

/* Whether the reply is drawn at random, and must be the same whenever it has this seed. */
bool tk_needs_seed(const tk_backend_request *request);

#endif
