/* The instruction stream of one job. It tells the cores the length of K, and sets up the transfers between memory and
 * the array. It follows what AMD's compiler makes for this kernel, since only that is known to run. */
#ifndef TK_XDNA_STREAM_H
#define TK_XDNA_STREAM_H

#include <stdint.h>

#include "device/xdna/shape.h"

enum { TK_XDNA_STREAM_WORDS = 1764 }; /* of the longest */

typedef struct {
    uint32_t words[TK_XDNA_STREAM_WORDS];
    size_t n_words;
} tk_xdna_stream;

/* For a job of 1 to TK_XDNA_MOST_BANDS bands of rows. */
void tk_xdna_stream_make(int n_bands, tk_xdna_shape shape, tk_xdna_stream *out);

#endif
