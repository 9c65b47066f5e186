/* --chat-template-file. */
#ifndef TK_TEMPLATE_H
#define TK_TEMPLATE_H

#include "service/template.h"

/* Reads the file into the empty `source`, which `out` then points into. If `path` is NULL, so is out->path. */
tk_status tk_template_read(const char *path, tk_buffer *source, tk_template_file *out, tk_error *err);

#endif
