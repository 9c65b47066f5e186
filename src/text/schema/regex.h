/* ECMAScript regular expressions as automata: everything but look-around, back-references, \b and \p. */
#ifndef TK_SCHEMA_REGEX_H
#define TK_SCHEMA_REGEX_H

#include "text/schema/automaton.h"

/* Fills a fresh automaton with the strings in which the pattern, which is valid UTF-8, is found. */
tk_status tk_regex_compile(const char *pattern, size_t size_bytes, tk_automaton *out, tk_error *err);

/* A pattern whose strings all have that JSON Schema format, or NULL. It may leave out rare forms. */
const char *tk_regex_of_format(const char *format);

#endif
