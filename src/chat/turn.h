/* One turn of a chat, from an OpenAI-shaped request to the three things that generating needs: the prompt, the
 * constraint on the sampler, and the parser of the reply. */
#ifndef TK_TURN_H
#define TK_TURN_H

#include <stdbool.h>
#include <stdint.h>

#include <jansson.h>

#include "base/error.h"
#include "chat/constraint.h"
#include "chat/dialect.h"
#include "chat/parser.h"
#include "chat/template.h"
#include "text/prompt.h"
#include "text/tokenizer.h"

#define TK_REASONING_UNLIMITED (-1)

/* Every field is as the client sent it, and is checked here. All but `messages` may be NULL or JSON null. */
typedef struct {
    const json_t *messages;        /* text parts are joined, others refused; roles: docs/reference/tools.md */
    const json_t *tools;           /* [{"type": "function", "function": {"name", "parameters", "strict", ...}}] */
    const json_t *tool_choice;     /* "auto", "none", "required" or {"type": "function", "function": {"name"}} */
    const json_t *response_format; /* {"type": "text" | "json_object" | "json_schema", "json_schema": {"schema"}} */
    const json_t *variables;       /* for the template: chat_template_kwargs */
    const char *reasoning_effort;  /* the word that the client sent, such as "low"; NULL if it sent none */
    bool single_call;              /* parallel_tool_calls is false */
    bool continues;                /* a last message of the assistant's, without calls, is the start of the reply */
    bool streams_calls;            /* the parser reports a long call before it is whole */
    int reasoning_budget;          /* in tokens; 0 turns thinking off; or TK_REASONING_UNLIMITED */
} tk_turn_request;

/* The parts share nothing, so the constraint and the parser may be used on different threads. */
typedef struct {
    tk_prompt prompt;
    tk_constraint *constraint; /* NULL when every token is allowed */
    tk_parser *parser;
    bool continues; /* the prompt ends with the start of the reply */
} tk_turn;

/* A parser without tools, for the reply to a prompt that was made elsewhere and ends with `prompt_end`. */
tk_status tk_dialect_parser(const tk_dialect *dialect, const char *prompt_end, size_t size_bytes, tk_parser **out,
                            tk_error *err);

/* The constraint for a completion without a template: the whole output is one JSON value that fits `schema`. */
tk_status tk_dialect_constrain(const tk_dialect *dialect, const json_t *schema, tk_constraint **out, tk_error *err);

/* Keeps nothing of the request; the dialect must outlive the turn. TK_INVALID, TK_UNSUPPORTED and TK_LIMIT are the
 * client's fault, and the message names the field. On failure `out` is left empty. */
tk_status tk_turn_prepare(const tk_dialect *dialect, const tk_turn_request *request, tk_turn *out, tk_error *err);
void tk_turn_free(tk_turn *turn);

#endif
