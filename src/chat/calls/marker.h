/* Markers: the texts by which a model sets off its reasoning and its calls. */
#ifndef TK_CHAT_MARKER_H
#define TK_CHAT_MARKER_H

#include <stddef.h>

#include <jansson.h>

#define TK_SPACES " \t\n\r"

/* Wildcards, for use inside a marker. A gap is neither first nor last, and a marker has at most one name. */
#define TK_GAP "\v"  /* any run of whitespace, or none */
#define TK_NAME "\a" /* the name of a tool that may be called */

/* Whether a text that is still arriving has some form. */
typedef enum { TK_NO, TK_NOT_YET, TK_YES } tk_verdict;

/* Whether the text, which ends with a NUL, starts with the marker. `tools` is an object with their names as keys, or
 * NULL. A NULL marker starts nothing. */
tk_verdict tk_marker_starts(const char *marker, const json_t *tools, const char *text, size_t size_bytes);

#endif
