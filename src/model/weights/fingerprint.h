/* Tells matrices apart by every one of their bytes, so that what was computed from one is never taken for another's.
 *
 * A matrix's digest is the sum of its parts' (pack.h), so threads may read them in any order. It depends on neither the
 * file's name or time, nor the tensor's place in it. */
#ifndef TK_WEIGHTS_FINGERPRINT_H
#define TK_WEIGHTS_FINGERPRINT_H

#include "model/weights/matrix.h"

/* Mixes into `hash` the matrix's shape, its types and its digest. */
uint64_t tk_matrix_fingerprint(const tk_matrix *matrix, tk_type runs_as, uint64_t digest, uint64_t hash);

/* Reads a matrix that the loader leaves in its file, such as an untied embedding, for its digest. */
tk_status tk_matrix_digest(const tk_matrix *matrix, uint64_t *digest, tk_error *err);

/* When the matrix's file was last changed in any way, by a clock that `touch` cannot set back. 0 if that is unknown. */
uint64_t tk_matrix_changed_ns(const tk_matrix *matrix);

#endif
