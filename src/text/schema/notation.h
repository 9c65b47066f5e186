/* Two notations in which models write JSON's values: TK_SCHEMA_BARE_KEYS and TK_SCHEMA_PYTHON (schema.h). They differ
 * from JSON in their strings, their keys and their words. */
#ifndef TK_SCHEMA_NOTATION_H
#define TK_SCHEMA_NOTATION_H

#include "text/schema/json_text.h"
#include "text/schema/schema.h"

/* A key without quotes is a run of bytes above the space, other than these. */
#define TK_NOTATION_PUNCTUATION "\"'<:=,(){}[]\\"
#define TK_BARE_KEY_PATTERN "^[^\\x00-\\x20\"'<:=,(){}\\[\\]\\\\]+$"

static inline bool tk_is_notation(tk_schema_form form)
{
    return form == TK_SCHEMA_BARE_KEYS || form == TK_SCHEMA_PYTHON;
}

/* Appends a value; or a key, which is bare if it can be. Python's strings get double quotes. False if the notation
 * cannot hold it. */
bool tk_notation_spell(tk_buffer *out, const json_t *value, tk_schema_form form);
bool tk_notation_spell_key(tk_buffer *out, const char *key, size_t size_bytes, tk_schema_form form);

/* The same as grammar. A value has each of its usual spellings. */
tk_node_id tk_notation_literal(tk_json_text *text, const json_t *value, tk_schema_form form, tk_node_id next);
tk_node_id tk_notation_key(tk_json_text *text, const char *key, tk_schema_form form, tk_node_id next);

#endif
