/* What a template can do and what it needs, found by rendering small made-up chats (probe.h). */
#ifndef TK_CHAT_HABITS_H
#define TK_CHAT_HABITS_H

#include <stdbool.h>

#include "chat/dialects/rules.h"

typedef struct {
    const tk_dialect_rules *rules; /* of its calls */

    /* Variables. */
    bool takes_tools;     /* it is given the request's tools */
    bool needs_tool_list; /* it fails on `tools` of None, so it gets an empty list */
    bool needs_functions; /* it reads the tools as JSON text from `functions`, and the date from `datetime` */
    bool reads_thinking;  /* its switch for reasoning is named `thinking` */
    unsigned efforts;     /* a bit for each of TK_EFFORTS that it does not refuse */

    /* Instructions. */
    bool knows_system;           /* it writes a system message */
    bool one_system;             /* it refuses or drops a system message that is not the first message */
    bool system_needs_last_user; /* it writes the system message only if the chat ends with the user's */

    /* Tools. What the template does not write, we put in the messages' text. */
    bool lists_tools, writes_calls, writes_results;
    bool describes_calls;   /* the model has no dialect that we know, so we tell it how to call */
    bool arguments_as_text; /* it wants a call's arguments as JSON text, not as an object */
    bool one_call_per_turn;
    bool compares_messages; /* it lists the tools again for each user message that equals the last */

    bool text_as_part;      /* it reads a message's text only from a content part */
    bool reasoning_as_part; /* it reads earlier reasoning only from a content part of type "thinking" */
} tk_habits;

/* From the least to the most. */
static const char *const TK_EFFORTS[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

#endif
