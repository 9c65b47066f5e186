/* From MODEL to local files, showing the progress of any download. */
#ifndef TK_LOCATE_H
#define TK_LOCATE_H

#include "base/error.h"
#include "file/model_file.h"
#include "hub/catalog/preset.h"

/* With `refresh`, asks the hub even if a copy is here. The caller frees *path. */
tk_status tk_locate_path(const char *model, bool refresh, char **path, tk_error *err);
tk_status tk_locate_model_file(const char *model, tk_model_file **out, tk_error *err);

/* Also tells where the model is stored, which its preset needs. It will go by `name`. */
tk_status tk_locate_stored(const char *model, const char *name, tk_stored_model *out, tk_error *err);

/* The caller frees the preset, after a failure too. */
tk_status tk_locate_with_preset(const char *model, tk_model_file **out, tk_preset *preset, tk_error *err);

/* Also checks that it is a model that troika runs, so that another kind is refused for what it is, and not for its
 * tokenizer or template. The caller destroys *out after a failure too. */
tk_status tk_locate_runnable(const char *model, tk_model_file **out, tk_error *err);

#endif
