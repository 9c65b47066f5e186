/* Compiles a JSON Schema into a grammar rule, every text of which is a valid instance. docs/tools.md lists the keywords
 * and the limits. */
#ifndef TK_SCHEMA_H
#define TK_SCHEMA_H

#include <jansson.h>

#include "text/schema/grammar.h"

typedef struct {
    bool strict;       /* refuse what cannot be enforced. Otherwise it is left out, at worst the whole schema */
    bool is_arguments; /* only objects, and their properties in any order instead of the schema's */
} tk_schema_options;

/* Seals the grammar, which must have no unsealed nodes. Keeps nothing of the schema. */
tk_status tk_schema_compile(tk_grammar *grammar, const json_t *schema, tk_schema_options options, tk_node_id *rule,
                            tk_error *err);

#endif
