/* Everything that the program prints: results on stdout; notes, progress and the failure line on stderr.
 * Notes may come from any thread. */
#ifndef TK_OUTPUT_H
#define TK_OUTPUT_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/progress.h"

/* Results are not buffered, so a closed pipe or a full disk fails the call that meets it. */
tk_status tk_output_write(const char *bytes, size_t size_bytes, tk_error *err);
tk_status tk_output_text(const char *text, tk_error *err);
tk_status tk_output_buffer(tk_buffer *buffer, tk_error *err); /* frees it */
tk_status tk_output_json(json_t *value, tk_error *err);       /* one line; releases it; NULL means out of memory */
bool tk_output_reader_left(void);                             /* a write has met a closed pipe */

/* For a file that the result is to go to, or NULL: fails now, and not after minutes of work. It changes nothing. */
tk_status tk_output_check_path(const char *path, tk_error *err);

/* One line on stderr. Notes are held back until they are released or a result is written, so that a command that
 * fails before then prints its failure line and nothing else. */
void tk_output_note(const char *format, ...) TK_PRINTF(1);
void tk_output_release_notes(void);

/* A note as a tk_log's line. It is dropped if stderr has no room, so that a log that nobody reads stops no work. */
void tk_output_log(void *unused, const char *line);

/* Prints the line, and drops any notes still held. */
void tk_output_failure(const tk_error *err);

/* A bar on stderr if that is a terminal and the work is slow. Whatever is printed next erases it. */
void tk_output_progress(const char *what, uint64_t done, uint64_t total);
tk_progress tk_output_byte_progress(void);
tk_progress tk_output_count_progress(void);

/* For slow work that cannot say how far it is: after a second, a terminal shows `what` (static) and the time so far,
 * or that time after any bar. NULL ends that, as does a result or a failure. */
void tk_output_wait(const char *what);

#endif
