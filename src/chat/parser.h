/* Splits a reply, as it arrives, into reasoning, content and tool calls. Made by chat/turn.h. Where the text is cut
 * into pieces changes only where the events' text is cut. */
#ifndef TK_CHAT_PARSER_H
#define TK_CHAT_PARSER_H

#include <stdbool.h>
#include <stddef.h>

#include <jansson.h>

#include "base/error.h"

#define TK_LONG_CALL_BYTES 256
#define TK_CALL_ID_BYTES 30 /* with its NUL */

typedef struct tk_parser tk_parser;

typedef enum {
    TK_PARSED_REASONING,
    TK_PARSED_CONTENT,
    TK_PARSED_CALL, /* sent once, when the call is whole: never for one that is cut off */
    /* Only if the request streams calls, once the arguments have TK_LONG_CALL_BYTES: all of them so far, which is never
     * a whole JSON object. */
    TK_PARSED_CALL_SO_FAR,
} tk_parsed_kind;

/* Its strings last until the handler returns. */
typedef struct {
    tk_parsed_kind kind;
    const char *text; /* more text, or a call's arguments as a JSON object; never empty, not NUL-terminated */
    size_t size_bytes;
    int call_index; /* from 0 */
    const char *call_id, *call_name;
} tk_parsed;

typedef void tk_parser_handler(void *context, const tk_parsed *event);

typedef struct {
    const struct tk_dialect_rules *rules; /* this and the tags are constants of a file in dialects/ */
    const struct tk_think_tags *think;
    bool starts_reasoning; /* the prompt ends with the opening tag */
    const json_t *tools;   /* an object from name to function, of those that may be called; NULL or empty for none */
    bool single_call;
    bool content_is_json; /* so a marker inside it is only text */
    bool streams_calls;
} tk_parser_options;

/* Copies the tools. */
tk_status tk_parser_create(const tk_parser_options *options, tk_parser **out, tk_error *err);

/* Reads text without sending any of it, now or later: the start of a reply that the client wrote. */
tk_status tk_parser_skip(tk_parser *parser, const char *text, size_t size_bytes, tk_error *err);

/* Reads the reply's next whole UTF-8 characters; events hold whole characters too. Fails only for lack of memory. */
tk_status tk_parser_feed(tk_parser *parser, const char *text, size_t size_bytes, tk_parser_handler *handler,
                         void *context, tk_error *err);

/* The reply has ended, for whatever reason: sends the text that was held back in case it began a marker. */
tk_status tk_parser_finish(tk_parser *parser, tk_parser_handler *handler, void *context, tk_error *err);

/* The reply did not end by itself: say so before finishing. Text that would be a call only at the end of a turn then
 * stays text. */
void tk_parser_cut_short(tk_parser *parser);

/* A parser in the same state that only finds where the answer starts: its first content ends where the text fed so far
 * does. It knows no tools, and may outlive the original. */
tk_status tk_parser_copy(const tk_parser *parser, tk_parser **out, tk_error *err);

/* Whether the text so far ends inside the reasoning; and whether the answer has begun. */
bool tk_parser_is_reasoning(const tk_parser *parser);
bool tk_parser_is_past_reasoning(const tk_parser *parser);

void tk_parser_destroy(tk_parser *parser);

#endif
