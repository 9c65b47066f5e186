/* Puts an upstream's tool calls together from the pieces that they come in. */
#ifndef TK_UPSTREAM_TOOL_CALLS_H
#define TK_UPSTREAM_TOOL_CALLS_H

#include "reply/reply.h"

/* `*calls` starts as NULL, and the caller releases it. Only a stream's pieces can continue a call. TK_IO past 1,024. */
tk_status tk_tool_calls_take(json_t **calls, const json_t *pieces, bool is_streamed, tk_error *err);

/* Gives an event for each of the first `most` calls, if there is a listener. TK_IO if one has no name, or arguments
 * that are not a JSON object, unless it is the last of a reply that was cut off: that one is left out. */
tk_status tk_tool_calls_give(const json_t *calls, size_t most, bool is_cut, const tk_reply_listener *listener,
                             tk_error *err);

#endif
