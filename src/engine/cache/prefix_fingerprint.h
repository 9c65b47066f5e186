/* Says whether two engines compute the same keys and values, so that one may use what the other stored. */
#ifndef TK_PREFIX_FINGERPRINT_H
#define TK_PREFIX_FINGERPRINT_H

#include "engine/engine.h"

typedef enum {
    TK_ARITHMETIC_USUAL,
    TK_ARITHMETIC_Q8_0_CACHE,
    TK_ARITHMETIC_RECURRENT, /* and experts */
    TK_ARITHMETIC_COUNT,
} tk_arithmetic;

/* Digests of the pages that a kernel table computes for some fixed models. The tests hold each to the code. A
 * fingerprint takes those of its own table that its model uses, so a change in rounding or in a page's layout retires
 * only the pages that it concerns. */
typedef struct {
    const char *kernels; /* NULL ends the list */
    uint64_t digests[TK_ARITHMETIC_COUNT];
} tk_arithmetic_version;

extern const tk_arithmetic_version tk_arithmetic_versions[];

/* Covers the operations, every byte of the weights and the types they run as, RoPE, the CPU's kernels and the page
 * layout. Never 0. It reads the matrices that the loader has left in the file. Not for a simulation. */
tk_status tk_prefix_fingerprint(const tk_engine *engine, uint64_t *out, tk_error *err);

/* Changes when a file changes that passes still read weights from. The pages that they compute after that may not be
 * the fingerprint's. Thread-safe. */
uint64_t tk_prefix_source_stamp(const tk_engine *engine);

#endif
