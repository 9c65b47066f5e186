/* Tells one matrix from another without reading all of it. */
#ifndef TK_WEIGHTS_FINGERPRINT_H
#define TK_WEIGHTS_FINGERPRINT_H

#include "model/weights/matrix.h"

/* Mixes into *hash the matrix's shape and types, its file's size and time, and samples of its bytes. */
tk_status tk_matrix_fingerprint(const tk_matrix *matrix, tk_type runs_as, uint64_t *hash, tk_error *err);

#endif
