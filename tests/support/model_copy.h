/* Copies of models in the scratch folder, for a test to change. */
#ifndef TK_TEST_MODEL_COPY_H
#define TK_TEST_MODEL_COPY_H

#include "engine/engine.h"

/* A copy of a fixture's files, given as a pattern, in a folder of that name. */
void copy_model(const char *pattern, const char *name);

/* Changes a bit of the tensor in place, five eighths of the way through, and keeps the file's time. */
void flip_bit(const tk_tensor *tensor);

#endif
