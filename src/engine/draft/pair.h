/* Loads a model together with its draft: a smaller model, or a head. */
#ifndef TK_PAIR_H
#define TK_PAIR_H

#include "engine/engine.h"

/* As tk_engine_create(), but the engine also owns a draft, which shares its devices and its budget of memory. That is
 * the one at `draft_path`, which is refused if it does not fit the model. For NULL it is the model's head, if there is
 * one and it can be loaded. There is none without speculation. */
tk_status tk_engine_create_with_draft(const tk_model_file *model_file, const char *draft_path,
                                      const tk_engine_options *options, tk_engine **out, tk_error *err);

/* As tk_engine_measure(), with the model's head if `options->memory_bytes` has room for that too. It needs
 * `options->machine`. */
tk_status tk_engine_measure_with_head(const tk_model_file *model_file, const tk_engine_options *options,
                                      size_t *size_bytes, tk_error *err);

#endif
