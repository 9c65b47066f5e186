/* A dialect: how one family of models writes its tool calls, its reasoning, or both. Each is one file in this folder
 * and one line in table.h.
 *
 * A model speaks the first dialect whose reader finds the call in a made-up chat that the model's template has
 * rendered. If the template lists tools but leaves calls out, it speaks the first whose `signature` is in that prompt.
 * Failing both, its tools are described to it in Hermes's dialect. If its dialect has no tags for reasoning, it gets
 * the first tags whose closing one is in its vocabulary or its template.
 *
 * The parser (chat/parser.c) and the grammar (chat/grammar.c) find the markers, and leave the inside of a call to the
 * dialect. Whatever the dialect's grammar allows, its reader must accept. Fields that do not apply are left out. */
#ifndef TK_CHAT_DIALECT_RULES_H
#define TK_CHAT_DIALECT_RULES_H

#include "chat/calls/call.h"
#include "chat/calls/call_grammar.h"
#include "text/schema/schema.h"

#define TK_DIALECT_MAX_TOKENS 6

typedef struct tk_think_tags {
    const char *open, *close;
    const char *padding; /* what the model writes just inside each tag */
    const char *sequel;  /* and between the closing tag and the answer. What is not whitespace in it must be there */
} tk_think_tags;

/* A part of a reply, in a dialect that gives each a header. */
typedef struct {
    enum { TK_SECTION_REASONING, TK_SECTION_CONTENT, TK_SECTION_CALL } kind;
    size_t header_bytes; /* to drop */
} tk_section;

typedef struct tk_dialect_rules {
    const char *name;
    tk_think_tags think;
    /* The control tokens in its replies that are not whole markers. One that starts `think.open` comes first. */
    const char *tokens[TK_DIALECT_MAX_TOKENS];

    /* The markers around calls (chat/calls/marker.h). Those with a TK_NAME end with it and the grammar's `name_end`. */
    const char *open;            /* anywhere in the answer, this commits the model to a call */
    const char *separator;       /* between two calls that share one opening */
    const char *closers[2];      /* dropped after a call */
    const char *unmarked_start;  /* a call's own start, which counts anywhere in the answer even without `open` */
    const char *reply_starts[2]; /* the same, but only at the start of the answer */
    const char *reasoning_end;   /* a call's start that also ends the reasoning */

    /* Reading. `call->at` starts past `open`, if that is there. */
    tk_verdict (*read_call)(tk_call_scan *call, const char *text, size_t size_bytes);
    /* Asked where an answer may start, and after each `section_end`. TK_NO means plain content. */
    tk_verdict (*read_header)(const json_t *tools, const char *text, size_t size_bytes, bool is_last, tk_section *out);
    const char *section_end;
    const char *content_header; /* written before an answer that the client begins */

    /* Constraining. `calls` runs from after the first `open` to the end of the reply. A dialect without `open` gives
     * the whole `answer` instead, for which `json` is the rule of the request's schema, if it has one. */
    tk_schema_form form; /* of a call's arguments */
    tk_node_id (*calls)(tk_call_grammar *self);
    tk_node_id (*answer)(tk_call_grammar *self, tk_node_id json);

    /* Earlier turns. */
    const char *signature;
    /* For templates that leave calls out: appends a message's "tool_calls". Only an `open` at the start and a closer at
     * the end become control tokens. */
    void (*write_calls)(tk_buffer *out, const json_t *calls);
    bool short_ids; /* ids are TK_SHORT_ID_LENGTH letters and digits */
    bool
        text_joins_reasoning; /* its templates fail on text beside the current turn's calls, but take it as reasoning */
} tk_dialect_rules;

#endif
