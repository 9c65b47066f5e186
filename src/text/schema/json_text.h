/* JSON's own syntax as grammar nodes: whitespace, characters, strings, numbers and literal values. */
#ifndef TK_SCHEMA_JSON_TEXT_H
#define TK_SCHEMA_JSON_TEXT_H

#include <jansson.h>

#include "text/schema/automaton.h"
#include "text/schema/grammar.h"
#include "text/schema/intern.h"

#define TK_JSON_ESCAPE_BYTES 8

/* Null, true and false. Templates print them as Python does, so models write that too. NULL ends the table. */
typedef struct {
    const char *json, *python;
} tk_json_word;
extern const tk_json_word tk_json_words[];

/* Appends the value as models write JSON: with spaces, and with the fewest digits that give its numbers back. */
void tk_json_spell(tk_buffer *out, const json_t *value);

/* Whether a string must escape the character. If so, writes what follows the backslash. */
bool tk_json_escape(uint8_t character, char escape[TK_JSON_ESCAPE_BYTES]);

/* Remembers the rules that are made once and shared. Start from {grammar}. */
typedef struct {
    tk_grammar *grammar;
    tk_node_id space, character, python_characters[2], number, integer;
    tk_intern ranges;
    tk_node_id *range_rules;
    size_t range_rules_capacity;
} tk_json_text;

void tk_json_text_free(tk_json_text *text);

/* Nothing, one space, or one or two newlines and an indent: too little for a model to loop on. */
tk_node_id tk_json_text_space(tk_json_text *text, tk_node_id next);
tk_node_id tk_json_text_comma(tk_json_text *text, tk_node_id next);
tk_node_id tk_json_text_colon(tk_json_text *text, tk_node_id next);

tk_node_id tk_json_text_number(tk_json_text *text, bool whole, tk_node_id next);
tk_node_id tk_json_text_literal(tk_json_text *text, const json_t *value, tk_node_id next);

/* Any string of so many characters, with every escape that JSON has, but no lone surrogate. */
tk_node_id tk_json_text_string(tk_json_text *text, uint64_t least, uint64_t most, tk_node_id next);

/* A rule for the same as Python writes it, in either kind of quotes. Newlines and tabs need no escape there. */
tk_node_id tk_json_text_python_string(tk_json_text *text, uint64_t least, uint64_t most);

/* A rule for the automaton's strings of up to `most` characters, between two `quote`s, and escaped only where they
 * must be. */
tk_node_id tk_json_text_automaton(tk_json_text *text, const tk_automaton *automaton, uint64_t most, const char *quote);

/* The same without quotes or escapes. */
tk_node_id tk_json_text_bare(tk_json_text *text, const tk_automaton *automaton, uint64_t most);

/* The step that a repetition of `least` to `most` (UINT64_MAX: any number) takes before each item. */
tk_node_id tk_json_text_count(tk_json_text *text, uint64_t least, uint64_t most, tk_node_id item);

#endif
