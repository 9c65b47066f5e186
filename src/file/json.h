/* Reads JSON as Python writes it, into Jansson values. Jansson's own parser refuses much that real models' files hold:
 * NaN, Infinity, integers past 64 bits, and \u0000 in a key. */
#ifndef TK_JSON_H
#define TK_JSON_H

#include <stddef.h>

#include <jansson.h>

#include "base/error.h"

/* Parses one value of any kind, after an optional byte-order mark. The caller releases it with json_decref().
 * - Jansson holds only finite numbers: an infinity becomes the largest double of its sign, and NaN becomes null.
 * - An integer past 64 bits becomes a real.
 * - Strings and keys may hold NULs (see json_string_length and json_object_keylen_foreach). A lone surrogate
 *   becomes U+FFFD.
 * - Keys keep their order. Of a repeated key the last value counts.
 * Messages give the line and column. TK_LIMIT past 256 levels, 4,194,304 values or 1,048,576 objects. */
tk_status tk_json_parse(const char *text, size_t size_bytes, json_t **out, tk_error *err);

/* The same, but a repeated key is an error. */
tk_status tk_json_parse_unique(const char *text, size_t size_bytes, json_t **out, tk_error *err);

#endif
