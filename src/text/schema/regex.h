/* ECMAScript regular expressions as automata: everything but back-references, \b and \p. */
#ifndef TK_SCHEMA_REGEX_H
#define TK_SCHEMA_REGEX_H

#include "text/schema/automaton.h"

/* Fills a fresh automaton with the strings in which the pattern, which is valid UTF-8, is found. */
tk_status tk_regex_compile(const char *pattern, size_t size_bytes, tk_automaton *out, tk_error *err);

#endif
