/* Whether text is being piped in. */
#ifndef TK_PIPE_H
#define TK_PIPE_H

#include <stdbool.h>

#include "base/error.h"

/* Whether standard input is a file, or a pipe that has input or an end to read, or will have. False for a terminal, and
 * for an idle pipe that the calling program merely left open, which would never end. */
bool tk_pipe_has_input(void);

/* Fails if such an idle pipe has been written to since, so that an answer without its text is no success. */
tk_status tk_pipe_check_nothing_missed(tk_error *err);

#endif
