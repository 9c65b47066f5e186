/* Plays a model's side of a chat turn, on a small vocabulary that has every call format's markers and some tokens that
 * straddle them. In JSON and in replies given to it, a backtick stands for a double quote. In replies, a
 * tilde stands for a backtick. */
#ifndef TK_TURN_RIG_H
#define TK_TURN_RIG_H

#include "chat/turn.h"

typedef struct {
    tk_model_file *model_file;
    tk_tokenizer *tokenizer;
    tk_chat_template *chat_template;
    tk_dialect *dialect;
    tk_turn turn;
    /* The reply's events, as in "R:thought|C:text|name:{arguments}", with backticks again. */
    tk_buffer events;
    tk_parsed_kind last_kind;
    tk_buffer call_so_far; /* the latest report of a call that is not whole */
    int n_calls;
    char call_ids[4][32];
} turn_rig;

/* Small templates in the manner of each family. */
extern const char RIG_PLAIN[], RIG_HERMES[], RIG_LLAMA3[], RIG_MISTRAL[], RIG_MISTRAL_ARGS[], RIG_XML[], RIG_GRANITE[],
    RIG_LFM[], RIG_GEMMA4[], RIG_HARMONY[], RIG_OPENS_THINKING[];

/* Start from {0}. Opening closes what was open. */
void rig_open(turn_rig *rig, const char *template_source);
void rig_open_with_tool_use(turn_rig *rig, const char *template_source, const char *tool_use);
void rig_close(turn_rig *rig);

/* `fields` are those of a request, without braces; "budget" is the reasoning budget, "continues" and "streams_calls"
 * are as in tk_turn_request, and "messages" has a default. */
tk_status rig_prepare(turn_rig *rig, const char *fields, tk_error *err);

/* The last prompt, with backticks. It lasts until the next call. */
const char *rig_prompt(const turn_rig *rig);

/* The token with that spelling, and whether the mask now lets it through. */
int32_t rig_token(const turn_rig *rig, const char *text);
bool rig_allows(turn_rig *rig, int32_t token);

/* Takes one token through the constraint and the parser; or the text's tokens, until one is masked (false). */
void rig_take(turn_rig *rig, int32_t token);
bool rig_write(turn_rig *rig, const char *text);

/* Feeds only the parser, with real quotes. */
void rig_parse(turn_rig *rig, const char *text, size_t size_bytes);

/* Fails the test unless the parser gives those events for that reply, wherever it is cut. */
void rig_expect_at_every_cut(turn_rig *rig, const char *fields, const char *reply, const char *events);

/* Ends the reply and gives its events. */
const char *rig_finish(turn_rig *rig);

/* Whether that whole reply, with the end of the turn, passes the masks of that request. */
bool rig_accepts(turn_rig *rig, const char *fields, const char *reply);

/* Fails the test unless it does, and gives those events. */
void rig_expect(turn_rig *rig, const char *fields, const char *reply, const char *events);

/* A copy with double quotes for backticks, to be released with tk_free(). */
char *rig_quoted(const char *text);

#endif
