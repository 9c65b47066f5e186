/* Whether text is being piped in. */
#ifndef TK_PIPE_H
#define TK_PIPE_H

#include <stdbool.h>

/* Whether standard input is a file, or a pipe that has input or an end to read, or will have. False for a terminal, and
 * for an idle pipe that the calling program merely left open, which would never end. */
bool tk_pipe_has_input(void);

#endif
