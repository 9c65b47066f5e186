/* Finds stop strings in text that arrives in pieces. Where the pieces are cut never changes the result. */
#ifndef TK_STOP_H
#define TK_STOP_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct tk_stop tk_stop;

/* Copies the strings, of which there may be none. TK_INVALID if one is empty or not UTF-8. */
tk_status tk_stop_create(const char *const *strings, int count, tk_stop **out, tk_error *err);
void tk_stop_destroy(tk_stop *stop);

/* Reads the text's next bytes, in linear time. Returns true once a stop string has ended, and then reads no more. */
bool tk_stop_feed(tk_stop *stop, const char *bytes, size_t size_bytes);

/* How many bytes from the start of the text may be shown: those before the stop string found, or else before what may
 * yet become one. It never shrinks, and never cuts a character of valid UTF-8. */
size_t tk_stop_clear_bytes(const tk_stop *stop);

#endif
