/* How a model replies where neither the user nor the request says. */
#ifndef TK_SERVICE_DEFAULTS_H
#define TK_SERVICE_DEFAULTS_H

#include "engine/generate.h"
#include "hub/catalog/preset.h"

/* The preset's parameters, then the model file's, then troika's. The result points into the preset. */
tk_status tk_generation_defaults(const tk_model_file *model_file, const tk_preset *preset, tk_generation_options *out,
                                 tk_error *err);

int64_t tk_preset_seed(const tk_preset *preset); /* -1 if it has none */

/* Its num_ctx, cut to what the model was trained for; 0 if it has none. */
int tk_preset_context(const tk_preset *preset, int trained_context);

#endif
