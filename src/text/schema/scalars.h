/* The grammar of the strings, the numbers or the listed values that facets allow. Each gives a rule. */
#ifndef TK_SCHEMA_SCALARS_H
#define TK_SCHEMA_SCALARS_H

#include "text/schema/facets.h"
#include "text/schema/json_text.h"
#include "text/schema/schema.h"

#define TK_SCHEMA_MAX_VALUES 10000

tk_status tk_scalars_string(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                            tk_node_id *out);
tk_status tk_scalars_number(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                            tk_node_id *out);

/* Strings in the two notations (notation.h). */
tk_status tk_scalars_raw_string(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                                tk_node_id *out);
tk_status tk_scalars_python_string(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                                   tk_node_id *out);

/* In the tagged forms, a value includes the newline before it. */
tk_status tk_scalars_tagged_string(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                                   tk_node_id *out);
tk_status tk_scalars_listed(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                            tk_schema_form form, tk_node_id *out);
tk_node_id tk_scalars_literal(tk_json_text *text, const json_t *value, tk_schema_form form);

/* The tightest bounds that the two keywords give a count; `most` is UINT64_MAX where there is none. */
void tk_scalars_counts(const tk_facets *facets, const char *least_name, const char *most_name, uint64_t *least,
                       uint64_t *most);

#endif
