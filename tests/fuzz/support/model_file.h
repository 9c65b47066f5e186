/* What the targets of model files share. Their inputs are headers alone, so that they stay small. */
#ifndef TK_FUZZ_MODEL_FILE_H
#define TK_FUZZ_MODEL_FILE_H

#include "fuzz.h"

/* As fuzz_file(), then room for tensors, full of bytes that are finite and positive in every float type. */
const char *fuzz_file_with_tensors(const char *name, const void *header, size_t size_bytes);

/* Removes the file `name` from fuzz_folder(), if it is there. */
void fuzz_remove(const char *name);

/* Opens a model file, builds its model, packs its weights and runs a few tokens, for as long as each step accepts it.
 * Returns whether it opened. */
bool fuzz_model_file(const char *path);

#endif
