/* Text from the user's files, however their editor saved it. */
#ifndef TK_INPUT_H
#define TK_INPUT_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/util.h"

#define TK_MAX_INPUT_BYTES (256 * TK_MIB)
#define TK_UTF8_MARK "\xef\xbb\xbf"

/* Fills the empty `out` from a file, or from standard input if `path` is "-". A byte-order mark is dropped, and
 * UTF-16 becomes UTF-8; other bytes stay as they are. The caller frees `out`, after a failure too. */
tk_status tk_input_read(const char *path, tk_buffer *out, tk_error *err);

const char *tk_input_name(const char *path); /* for messages */

/* As tk_input_read(), for a file that must pass tk_input_check(). */
tk_status tk_input_read_text(const char *path, tk_buffer *out, tk_error *err);

/* TK_INVALID, naming the line, unless `text` is UTF-8 without NUL. `what` starts the message. */
tk_status tk_input_check(const char *what, const char *text, size_t size_bytes, tk_error *err);

void tk_input_unify_line_ends(tk_buffer *text); /* CRLF and CR become LF */
void tk_input_drop_last_line_end(tk_buffer *text);
bool tk_input_drop_prefix(tk_buffer *text, const char *prefix); /* false if it does not start so */

#endif
