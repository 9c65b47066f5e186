/* All the schemas that one value must satisfy, with $ref and allOf flattened. Keeping them side by side, instead of
 * merging them into one, lets any keywords combine, and makes a recursive schema a finite number of such lists. */
#ifndef TK_SCHEMA_FACETS_H
#define TK_SCHEMA_FACETS_H

#include <stdbool.h>
#include <stdint.h>

#include <jansson.h>

#include "base/error.h"

#define TK_MAX_FACETS 32
#define TK_SCHEMA_MAX_WORK 4000000
#define TK_SCHEMA_BYTES_PER_STEP 16 /* of a string that is only read */

enum {
    TK_JSON_NULL = 1,
    TK_JSON_BOOLEAN = 2,
    TK_JSON_INTEGER = 4,
    TK_JSON_FRACTION = 8, /* "number" is this and the integers */
    TK_JSON_STRING = 16,
    TK_JSON_ARRAY = 32,
    TK_JSON_OBJECT = 64,
    TK_JSON_ANY = 127,
};

typedef struct {
    const json_t *schema;
    uint32_t any_of, one_of; /* the branch taken, plus one; 0 while there is none */
} tk_facet;

/* Start from {0}, which allows every value. */
typedef struct {
    tk_facet items[TK_MAX_FACETS];
    size_t count;
    bool impossible; /* one of them is `false` */
} tk_facets;

typedef struct {
    const json_t *root;
    bool strict; /* refuse a keyword that is malformed or cannot be enforced, instead of leaving it out */
    size_t *work;
    tk_error *err;
    const json_t *arguments; /* the first facet of a tool's arguments as a whole, or NULL */
} tk_schema_reader;

/* Counts steps against TK_SCHEMA_MAX_WORK. */
tk_status tk_schema_spend(const tk_schema_reader *reader, size_t steps);

/* Adds a schema, which may be NULL; or what `of` asks of a property (NULL: one not listed); or of an array's item. */
tk_status tk_facets_add(const tk_schema_reader *reader, tk_facets *facets, const json_t *schema);
tk_status tk_facets_add_property(const tk_schema_reader *reader, tk_facets *facets, const tk_facets *of,
                                 const char *name);
tk_status tk_facets_add_item(const tk_schema_reader *reader, tk_facets *facets, const tk_facets *of, size_t index);

/* A keyword's value, or NULL if it is absent or malformed; from one facet, or the first that has it. */
const json_t *tk_facet_get(const tk_facets *facets, size_t index, const char *name);
const json_t *tk_facets_find(const tk_facets *facets, const char *name);

/* The branches of the first anyOf or oneOf of which none is taken yet, and where to record one; or NULL. */
const json_t *tk_facets_open_choice(tk_facets *facets, uint32_t **taken);

/* The types that are allowed; and those of them that we write. Without `type`, the other keywords imply one. */
unsigned tk_facets_types(const tk_facets *facets);
unsigned tk_facets_written_types(const tk_facets *facets);

/* Whether we write properties that are not listed: only if none are, or additionalProperties asks for them. A tool
 * whose own list is empty takes no arguments. */
bool tk_facets_write_unlisted(const tk_schema_reader *reader, const tk_facets *facets);

/* The values of the first const or enum: how many (SIZE_MAX if there is neither), and each. */
size_t tk_facets_count_values(const tk_facets *facets);
const json_t *tk_facets_value(const tk_facets *facets, size_t index);

/* Whether that value of `source` passes every type, const and enum of `facets`. The next spending counts its steps. */
bool tk_facets_allow_value(const tk_schema_reader *reader, const tk_facets *facets, const tk_facets *source,
                           size_t index);

long double tk_schema_number(const json_t *number);

#endif
