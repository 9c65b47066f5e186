/* Says whether two engines compute the same keys and values, so that one may use what the other stored. */
#ifndef TK_PREFIX_FINGERPRINT_H
#define TK_PREFIX_FINGERPRINT_H

#include "engine/engine.h"

/* Covers the operations, the weights and the types they run as, RoPE, the CPU's kernels and the page layout. Never 0.
 * Matrices are not read whole: they count by samples, and by their file's size and modification time. */
tk_status tk_prefix_fingerprint(const tk_engine *engine, uint64_t *out, tk_error *err);

#endif
