/* The string formats of JSON Schema that are enforced. */
#ifndef TK_SCHEMA_FORMATS_H
#define TK_SCHEMA_FORMATS_H

#include <stdbool.h>

#include "base/buffer.h"

/* Appends a pattern whose strings all have that format; it may leave out rare forms. Appends nothing for any other
 * format, which JSON Schema treats as an annotation. With `only_web`, a "uri" is an http or https URL. */
void tk_format_pattern(const char *format, bool only_web, tk_buffer *out);

#endif
