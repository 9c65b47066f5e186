/* Loads a model together with its draft. */
#ifndef TK_PAIR_H
#define TK_PAIR_H

#include "engine/engine.h"

/* As tk_engine_create(). Unless `draft_file` is NULL, the engine also owns that model, which shares its devices and its
 * budget of memory. The caller checks the vocabulary (vocabulary.h), and both files outlive the engine. */
tk_status tk_engine_create_with_draft(const tk_model_file *model_file, const tk_model_file *draft_file,
                                      const tk_engine_options *options, tk_engine **out, tk_error *err);

#endif
