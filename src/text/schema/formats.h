/* The string formats of JSON Schema that are enforced. */
#ifndef TK_SCHEMA_FORMATS_H
#define TK_SCHEMA_FORMATS_H

/* A pattern whose strings all have that format; it may leave out rare forms. NULL for any other format, which JSON
 * Schema treats as an annotation. */
const char *tk_format_pattern(const char *format);

#endif
