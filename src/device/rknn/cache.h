/* Requantised matrices on disk, a file each, so that a later start reads them, whichever of them it keeps.
 *
 * A file's body is the codes, then the scales as little-endian floats. Version 1 has the same body, but its
 * key was made from samples of the matrix, so no start asks for it again.
 *
 * Nothing here is fatal: a fault is logged once, and the matrix is requantised again. */
#ifndef TK_RKNN_CACHE_H
#define TK_RKNN_CACHE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/log.h"

/* A matrix as the NPU has it. */
typedef struct {
    int k, n;
    int8_t *codes; /* in the native layout */
    float *scales; /* one for each output */
} tk_rknn_weights;

typedef struct {
    char *folder; /* NULL if nothing is stored */
    uint64_t budget_bytes, used_bytes;
    tk_log log;
    bool has_missed, has_met_damage, has_stopped_writing;
} tk_rknn_cache;

tk_rknn_cache tk_rknn_cache_open(uint64_t budget_bytes, tk_log log);

/* Removes the files that were used longest ago, down to the budget. */
void tk_rknn_cache_close(tk_rknn_cache *cache);

/* `key` stands for everything that the content depends on. After false, the weights' content is undefined. */
bool tk_rknn_cache_read(tk_rknn_cache *cache, uint64_t key, const tk_rknn_weights *weights);
void tk_rknn_cache_write(tk_rknn_cache *cache, uint64_t key, const tk_rknn_weights *weights);

#endif
