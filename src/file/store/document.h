/* Stored files that people read and edit: a JSON object that starts with "format" ("troika-" and the kind), "version"
 * and, where it matters, "fingerprint" (16 hex digits). There is no checksum, so the caller checks the content. */
#ifndef TK_STORE_DOCUMENT_H
#define TK_STORE_DOCUMENT_H

#include <jansson.h>

#include "file/store/file.h"

/* Writes those fields, then the fields of the object `content`, which is NULL if memory ran out. A fingerprint of 0 is
 * left out. */
tk_status tk_document_write(const char *path, const tk_store_format *format, const json_t *content, tk_error *err);

/* Gives the whole object, which the caller releases with json_decref(); its "version" may be an older one. */
tk_stored tk_document_read(const char *path, const tk_store_format *format, json_t **out, tk_error *err);

/* The same for a document in memory, such as a built-in one. `name` is for messages. */
tk_stored tk_document_parse(const char *name, const char *text, size_t size_bytes, const tk_store_format *format,
                            json_t **out, tk_error *err);

#endif
