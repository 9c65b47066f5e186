/* How long an idle model stays loaded, as Ollama spells it. */
#ifndef TK_KEEP_ALIVE_H
#define TK_KEEP_ALIVE_H

#include <stdbool.h>

/* Seconds, or one of Go's durations, such as 1h30m or 500ms. One that is negative gives INFINITY. */
bool tk_keep_alive_parse(const char *text, double *seconds);

#endif
