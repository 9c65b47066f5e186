/* Making a reply parser, and what else this folder needs of one. */
#ifndef TK_TOOLS_PARSER_H
#define TK_TOOLS_PARSER_H

#include <stdbool.h>
#include <stdint.h>

#include <jansson.h>

#include "chat/parser.h"
#include "chat/tools/syntax.h"

typedef struct {
    tk_think_tags think;
    bool starts_reasoning;         /* the prompt ends with the opening tag */
    const char *call_in_reasoning; /* a call's marker that also ends the reasoning, or NULL */
    tk_call_format format;
    const json_t *names;  /* an object whose keys are the tools that may be called; NULL or empty for no calls */
    bool content_is_json; /* so a marker inside it is only text */
    bool streams_calls;
} tk_parser_options;

/* Copies the names; the tags must outlive it. */
tk_status tk_parser_create(const tk_parser_options *syntax, tk_parser **out, tk_error *err);

/* Reads text without sending any of it, now or later: the start of a reply that the client wrote. */
tk_status tk_parser_skip(tk_parser *parser, const char *text, size_t size_bytes, tk_error *err);

/* Writes `length` letters and digits that depend on the seed, and a NUL. */
void tk_call_id_spell(uint64_t seed, char *id, size_t length);

#endif
