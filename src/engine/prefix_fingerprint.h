/* Says whether two engines compute the same keys and values, so that one may use what the other stored. */
#ifndef TK_PREFIX_FINGERPRINT_H
#define TK_PREFIX_FINGERPRINT_H

#include "engine/engine.h"

/* A digest of the pages that a kernel table computes for some fixed models. The tests hold each to the code, and all
 * are part of every fingerprint, so a change in rounding or in a page's layout retires what was stored before it. */
typedef struct {
    const char *kernels; /* NULL ends the list */
    uint64_t digest;
} tk_arithmetic_version;

extern const tk_arithmetic_version tk_arithmetic_versions[];

/* The same for experts and recurrent states. Every vector table makes them from one source, so one stands for all. */
extern const tk_arithmetic_version tk_recurrent_arithmetic_versions[];

/* Covers the operations, the weights and the types they run as, RoPE, the CPU's kernels and the page layout. Never 0.
 * Matrices are not read whole: they count by samples, and by their file's size and modification time. */
tk_status tk_prefix_fingerprint(const tk_engine *engine, uint64_t *out, tk_error *err);

#endif
