/* Splits a reply, as it arrives, into reasoning, content and tool calls. Made by chat/turn.h. Where the text is cut
 * into pieces changes only where the events' text is cut. */
#ifndef TK_REPLY_H
#define TK_REPLY_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define TK_LONG_CALL_BYTES 256
#define TK_CALL_ID_BYTES 30 /* with its NUL */

typedef struct tk_reply_parser tk_reply_parser;

typedef enum {
    TK_REPLY_REASONING,
    TK_REPLY_CONTENT,
    TK_REPLY_CALL, /* sent once, when the call is whole: never for one that is cut off */
    /* Only if the request streams calls, once the arguments have TK_LONG_CALL_BYTES: all of them so far, which is never
     * a whole JSON object. */
    TK_REPLY_CALL_SO_FAR,
} tk_reply_kind;

/* Its strings last until the handler returns. */
typedef struct {
    tk_reply_kind kind;
    const char *text; /* more text, or a call's arguments as a JSON object; never empty, not NUL-terminated */
    size_t size_bytes;
    int call_index; /* from 0 */
    const char *call_id, *call_name;
} tk_reply_event;

typedef void tk_reply_handler(void *context, const tk_reply_event *event);

/* Reads the reply's next whole UTF-8 characters; events hold whole characters too. Fails only for lack of memory. */
tk_status tk_reply_feed(tk_reply_parser *reply, const char *text, size_t size_bytes, tk_reply_handler *handler,
                        void *context, tk_error *err);

/* The reply has ended, for whatever reason: sends the text that was held back in case it began a marker. */
tk_status tk_reply_finish(tk_reply_parser *reply, tk_reply_handler *handler, void *context, tk_error *err);

/* Whether the text so far ends inside the reasoning. */
bool tk_reply_is_reasoning(const tk_reply_parser *reply);

void tk_reply_destroy(tk_reply_parser *reply);

#endif
