/* Compiles a JSON Schema into a grammar rule, every text of which is a valid instance. docs/reference/tools.md lists
 * the keywords and the limits. */
#ifndef TK_SCHEMA_H
#define TK_SCHEMA_H

#include <jansson.h>

#include "text/schema/grammar.h"

#define TK_PARAMETER_OPEN "<parameter="
#define TK_PARAMETER_CLOSE "\n</parameter>"
#define TK_RAW_QUOTE "<|\"|>"

typedef enum {
    TK_SCHEMA_JSON,
    /* For arguments. Each is "<parameter=NAME>\nVALUE\n</parameter>\n", where a string is bare and the rest is JSON. */
    TK_SCHEMA_TAGS,
    /* For reading those: "NAME>\nVALUE" of any one argument that is not a string, or nothing. */
    TK_SCHEMA_TYPED_TAG,
    /* For arguments. As JSON, but keys need no quotes, and a string stands unescaped between two TK_RAW_QUOTEs. */
    TK_SCHEMA_BARE_KEYS,
    /* For arguments, as in (a='x', b={"c": True}). JSON's own words and escapes are allowed too. */
    TK_SCHEMA_PYTHON,
} tk_schema_form;

typedef struct {
    bool strict;       /* refuse what cannot be enforced. Otherwise it is left out, at worst the whole schema */
    bool is_arguments; /* only objects, and their properties in any order instead of the schema's */
    tk_schema_form form;
} tk_schema_options;

/* Seals the grammar, which must have no unsealed nodes. Keeps nothing of the schema. */
tk_status tk_schema_compile(tk_grammar *grammar, const json_t *schema, tk_schema_options options, tk_node_id *rule,
                            tk_error *err);

#endif
