/* Harmony, which gpt-oss writes. A reply is a run of messages, each with a header, and the prompt ends with the first
 * one's "<|start|>assistant". A call's recipient may also come before its channel.
 *
 *     <|channel|>analysis<|message|>reasoning<|end|><|start|>assistant<|channel|>final<|message|>answer
 *     <|channel|>commentary to=functions.f <|constrain|>json<|message|>{} */
#include <string.h>

#include "base/util.h"
#include "chat/calls/free_text.h"
#include "chat/calls/json_call.h"
#include "chat/dialects/table.h"

#define START "<|start|>"
#define CHANNEL "<|channel|>"
#define CONSTRAIN "<|constrain|>"
#define MESSAGE "<|message|>"
#define END "<|end|>"
#define FUNCTION "to=functions."

enum { MAX_HEADER_BYTES = 3 * TK_MAX_TOOL_NAME_BYTES };

/* The end of the header's MESSAGE, or 0 if it has not come. */
static size_t header_size(const char *text, size_t size)
{
    const char *message = memmem(text, TK_MIN(size, MAX_HEADER_BYTES), MESSAGE, strlen(MESSAGE));
    return message ? (size_t)(message - text) + strlen(MESSAGE) : 0;
}

static bool holds(const char *header, size_t size, const char *words)
{
    return memmem(header, size, words, strlen(words)) != NULL;
}

/* The tool that the header addresses, or NULL. Nothing marks the end of a name, so the longest that fits is meant. */
static const char *recipient(const json_t *tools, const char *header, size_t size)
{
    const char *start = memmem(header, size, FUNCTION, strlen(FUNCTION)), *longest = "", *name;
    if (!start) return NULL;
    start += strlen(FUNCTION);
    json_t *unused;
    json_object_foreach ((json_t *)tools, name, unused) {
        const size_t length = strlen(name);
        if (length <= strlen(longest) || start + length >= header + size || memcmp(start, name, length) != 0) continue;
        if (start[length] == ' ' || start[length] == '<') longest = name;
    }
    return *longest ? longest : NULL;
}

static tk_verdict read_header(const json_t *tools, const char *text, size_t size, bool is_last, tk_section *out)
{
    static const char *const STARTS[] = {START, CHANNEL, "to="};
    tk_verdict starts = TK_NO;
    for (size_t i = 0; i < TK_COUNT(STARTS) && starts == TK_NO; i++)
        starts = tk_marker_starts(STARTS[i], NULL, text, size);
    if (starts != TK_YES) return is_last ? TK_NO : starts;
    const size_t header = header_size(text, size);
    if (!header) return size < MAX_HEADER_BYTES ? TK_NOT_YET : TK_NO;
    /* A message to a tool that is not there, such as the model's built-in browser, is not meant for the user. */
    const bool is_private =
        holds(text, header, CHANNEL "analysis") || (holds(text, header, "to=") && !holds(text, header, "to=assistant"));
    *out = recipient(tools, text, header)
               ? (tk_section){TK_SECTION_CALL, 0}
               : (tk_section){is_private ? TK_SECTION_REASONING : TK_SECTION_CONTENT, header};
    return TK_YES;
}

static tk_verdict read_call(tk_call_scan *call, const char *text, size_t size)
{
    if (!call->name) {
        call->at = header_size(text, size);
        call->name = recipient(call->tools, text, call->at);
    }
    return tk_json_call_read_arguments(call, text, size);
}

/* A rule for the end of a header, which may say that JSON follows. */
static tk_node_id header_end(tk_grammar *grammar)
{
    const tk_node_id message = tk_grammar_text(grammar, MESSAGE, TK_NODE_RETURN);
    const tk_node_id json = tk_grammar_text(grammar, "json", message),
                     marked = tk_grammar_text(grammar, CONSTRAIN, json);
    const tk_node_id spaced = tk_grammar_text(grammar, " ", tk_grammar_either(grammar, json, marked));
    return tk_grammar_either(grammar, message, tk_grammar_either(grammar, marked, spaced));
}

static tk_node_id call_channel(tk_grammar *grammar, tk_node_id next)
{
    const tk_node_id commentary = tk_grammar_text(grammar, "commentary", next);
    const tk_node_id analysis = tk_grammar_text(grammar, "analysis", next);
    return tk_grammar_text(grammar, CHANNEL, tk_grammar_either(grammar, commentary, analysis));
}

static tk_node_id addressed(tk_call_grammar *self, tk_node_id between)
{
    return tk_grammar_text(self->grammar, " " FUNCTION, tk_call_grammar_named(self, "", between, TK_NODE_RETURN));
}

static tk_node_id message(tk_call_grammar *self, const char *header, tk_node_id after_end)
{
    const tk_trigger end = {.marker = END, .next = after_end};
    return tk_grammar_text(self->grammar, header, tk_free_text(self, &end, 1, true));
}

/* One call ends the turn, so a reply has no more. */
static tk_node_id answer(tk_call_grammar *self, tk_node_id json)
{
    tk_grammar *grammar = self->grammar;
    const tk_node_id end = header_end(grammar), recipient_first = addressed(self, call_channel(grammar, end));
    const tk_node_id call = tk_grammar_either(grammar, recipient_first, call_channel(grammar, addressed(self, end)));
    if (self->demands->must_call) return call;
    if (self->demands->schema) {
        const tk_node_id value = tk_grammar_call(grammar, end, tk_json_text_space(&self->text, json));
        return tk_grammar_either(grammar, call, tk_grammar_text(grammar, CHANNEL "final", value));
    }
    const tk_node_id last = tk_grammar_either(grammar, call, message(self, CHANNEL "final" MESSAGE, TK_NODE_FAIL));
    const tk_node_id after_preamble = tk_grammar_text(grammar, START "assistant", last);
    return tk_grammar_either(grammar, last, message(self, CHANNEL "commentary" MESSAGE, after_preamble));
}

const tk_dialect_rules tk_harmony_dialect = {
    .name = "harmony",
    .think = {CHANNEL "analysis" MESSAGE, END, "", START "assistant"},
    .tokens = {CHANNEL, START, CONSTRAIN, MESSAGE},
    .read_call = read_call,
    .read_header = read_header,
    .section_end = END,
    .content_header = CHANNEL "final" MESSAGE,
    .answer = answer,
    .text_joins_reasoning = true,
};
