/* Calls in JSON, as most dialects write them: how to read, constrain and write one. Readers are as call.h says, and
 * pass the arguments on as the model wrote them. */
#ifndef TK_CHAT_JSON_CALL_H
#define TK_CHAT_JSON_CALL_H

#include "chat/calls/call.h"
#include "chat/calls/call_grammar.h"

/* {"name": "f", "arguments": {}}, with "parameters" as another name for the arguments. */
tk_verdict tk_json_call_read(tk_call_scan *call, const char *text, size_t size_bytes);

/* The same as an item of a list, whose opening bracket may come first. */
tk_verdict tk_json_call_read_item(tk_call_scan *call, const char *text, size_t size_bytes);

/* Only the arguments, once the dialect has read the name. */
tk_verdict tk_json_call_read_arguments(tk_call_scan *call, const char *text, size_t size_bytes);

/* A whole answer that is a call's object and has no marker, bare or in a code fence. It is a call only if the turn
 * ends there and its arguments fit the tool's schema. */
tk_verdict tk_json_call_read_answer(tk_call_scan *call, const char *text, size_t size_bytes, bool ends_turn);

/* From "name" to the end of the arguments, under either of their names. */
tk_node_id tk_json_call_members(tk_call_grammar *self, tk_node_id next);

/* An object's opening brace, and then its members. */
tk_node_id tk_json_call_object(tk_call_grammar *self, tk_node_id members);

/* The items of a list of calls and its closing bracket, to the end of the reply. `extra` is a rule for what may follow
 * a call's arguments in its object, or TK_NODE_FAIL. */
tk_node_id tk_json_call_items(tk_call_grammar *self, tk_node_id extra);

/* Appends the object for the "function" of an earlier call. */
void tk_json_call_write(tk_buffer *out, const json_t *function);

#endif
