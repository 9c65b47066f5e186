/* Reads a chat's messages from standard input, with line editing and history on a terminal. */
#ifndef TK_EDITOR_H
#define TK_EDITOR_H

#include <stdatomic.h>

#include "base/buffer.h"
#include "base/error.h"

typedef struct tk_editor tk_editor;

/* The caller's SIGINT handler sets `interrupted`, and does not restart reads. Ctrl-C at the prompt sets it too. */
tk_status tk_editor_create(atomic_bool *interrupted, tk_editor **out, tk_error *err);
void tk_editor_destroy(tk_editor *editor);

typedef enum { TK_EDIT_MESSAGE, TK_EDIT_INTERRUPTED, TK_EDIT_END } tk_edit_result;

/* Replaces `message`, whose `failed` the caller checks. A message is one line; or lines that end in a backslash, and
 * one more; or the lines between two """; or whatever a paste holds. Reading stops just past TK_MAX_INPUT_BYTES. */
tk_edit_result tk_editor_read(tk_editor *editor, tk_buffer *message);

#endif
