/* The sampling settings that a model's makers ship with it. */
#ifndef TK_SAMPLE_DEFAULTS_H
#define TK_SAMPLE_DEFAULTS_H

#include "engine/sample/sampler.h"
#include "file/model_file.h"

/* Sets `out` to TK_SAMPLER_DEFAULTS, and then to what a GGUF's general.sampling.* or a folder's generation_config.json
 * says. A setting that is no number within its range is passed over, so that it cannot keep the model from running. */
tk_status tk_sampler_read_defaults(const tk_model_file *model_file, tk_sampler_options *out, tk_error *err);

#endif
