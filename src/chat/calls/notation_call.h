/* Reads a call whose arguments are in one of the notations of text/schema/notation.h, and spells them as JSON. */
#ifndef TK_CHAT_NOTATION_CALL_H
#define TK_CHAT_NOTATION_CALL_H

#include "chat/calls/call.h"
#include "text/schema/schema.h"

/* From the tool's name, which starts at `call->at`, to the end of its arguments. As call.h says of readers. */
tk_verdict tk_notation_call_read(tk_call_scan *call, tk_schema_form form, const char *text, size_t size_bytes);

#endif
