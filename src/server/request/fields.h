/* Reads the fields of a request's JSON objects. A field that is absent or null leaves its result alone. One of the
 * wrong type or out of range sets the fault, naming it; reading may go on. */
#ifndef TK_FIELDS_H
#define TK_FIELDS_H

#include <stdint.h>

#include "server/http/fault.h"

typedef struct {
    const json_t *object; /* NULL has no fields */
    tk_fault *fault;
    const char *name; /* of the field that holds the object; NULL for the body */
} tk_fields;

json_t *tk_field(const tk_fields *fields, const char *name); /* of any type; NULL if absent or null */
bool tk_field_require(const tk_fields *fields, const char *name);

/* The message is the field's path, a space and the format's text. */
void tk_field_refuse(const tk_fields *fields, const char *name, const char *format, ...) TK_PRINTF(3);
void tk_field_unsupported(const tk_fields *fields, const char *name, const char *format, ...) TK_PRINTF(3);

void tk_field_bool(const tk_fields *fields, const char *name, bool *out);
void tk_field_float(const tk_fields *fields, const char *name, double min, double max, float *out);
void tk_field_int(const tk_fields *fields, const char *name, int min, int *out); /* clamps to INT_MAX */

/* These return NULL, or no fields, unless the field is there and of that type. */
const char *tk_field_word(const tk_fields *fields, const char *name); /* a string without NUL */
json_t *tk_field_text(const tk_fields *fields, const char *name);     /* any string */
json_t *tk_field_array(const tk_fields *fields, const char *name);
tk_fields tk_field_object(const tk_fields *fields, const char *name);

/* A word that is required; empty after a fault. */
const char *tk_field_needed_word(const tk_fields *fields, const char *name);

/* Walks an array of objects: for (tk_field_items items = {holder, name}; tk_field_next(&items);) reads `items.item`.
 * It ends early at any fault. */
typedef struct {
    const tk_fields *holder;
    const char *name;
    tk_fields item;
    size_t next;
    char path[96];
} tk_field_items;
bool tk_field_next(tk_field_items *items);

/* The index of the field's value among the NULL-ended `words`, or -1. */
int tk_field_choice(const tk_fields *fields, const char *name, const char *const *words);

/* A field that would change the answer in a way that troika cannot. */
typedef struct {
    const char *name;    /* NULL ends a table */
    const char *neutral; /* as JSON, a value that changes nothing; NULL if there is none */
} tk_unsupported;

/* Refuses those of the table's fields that are neither neutral nor empty. */
void tk_fields_refuse_unsupported(const tk_fields *fields, const tk_unsupported *table);

#endif
