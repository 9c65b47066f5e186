/* Reading and copying the JSON of requests and settings. Each function takes any value, and NULL. */
#ifndef TK_JSON_VALUE_H
#define TK_JSON_VALUE_H

#include <stdbool.h>
#include <string.h>

#include <jansson.h>

static inline bool tk_value_given(const json_t *value)
{
    return value && !json_is_null(value);
}

/* Whether the value is that string. */
static inline bool tk_value_says(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

/* The object's own copy of that key, or NULL. */
static inline const char *tk_value_key(const json_t *object, const char *name, size_t name_bytes)
{
    const char *key;
    size_t key_bytes;
    json_t *unused;
    json_object_keylen_foreach ((json_t *)object, key, key_bytes, unused)
        if (key_bytes == name_bytes && memcmp(key, name, name_bytes) == 0) return key;
    return NULL;
}

/* A new array or object with the same members; NULL if memory ran out, where json_copy() would leave some out. */
static inline json_t *tk_value_copy(const json_t *container)
{
    const bool is_array = json_is_array(container);
    json_t *copy = is_array ? json_array() : json_object();
    if ((is_array ? json_array_extend : json_object_update)(copy, (json_t *)container) == 0) return copy;
    json_decref(copy);
    return NULL;
}

#endif
