/* Floats to the NPU's 8-bit operands, and its sums back to floats. Pure functions on buffers.
 *
 * The NPU sums all of K as integers, so a token, like an output's weights, has one scale, and a single large value
 * would leave few levels for the rest. Both sides are therefore first turned by one orthogonal matrix, which leaves
 * their product as it is and spreads such a value over hundreds of inputs: random signs, then a Hadamard transform, in
 * blocks along K. */
#ifndef TK_RKNN_CONVERT_H
#define TK_RKNN_CONVERT_H

#include <stdbool.h>
#include <stdint.h>

#include "device/rknn/layout.h"

enum { TK_RKNN_LARGEST_BLOCK = 512, TK_RKNN_ROWS_AT_ONCE = 16 };

typedef struct {
    bool is_on;
    float signs[2 * TK_RKNN_LARGEST_BLOCK]; /* for blocks of b, from index b: each is plus or minus 1/sqrt(b) */
} tk_rknn_rotation;

/* The same on every machine, since stored weights depend on it. */
void tk_rknn_rotation_init(tk_rknn_rotation *rotation, bool is_on);

/* Each thread needs this much, aligned for floats. */
static inline size_t tk_rknn_scratch_bytes(int k)
{
    return (size_t)k * (sizeof(float) + TK_RKNN_ROWS_AT_ONCE);
}

/* Some rows of a job. */
typedef struct {
    int height;           /* its M */
    int first_row, count; /* within that */
    float *scales;        /* one for each of them */
    float *floats;        /* the first of them, at input or output 0 */
    size_t stride;
} tk_rknn_rows;

/* Fills the rows' part of A, and their scales. A value that is not finite makes its row's scale so too. */
void tk_rknn_put_activations(const tk_rknn_rotation *rotation, const tk_rknn_rows *rows, int k, int8_t *a,
                             void *scratch);

/* Fills one of the n outputs of B, in every segment, and returns its scale. */
float tk_rknn_put_weights(const tk_rknn_rotation *rotation, const float *weights, int k, int segment_k, int n,
                          int output, int8_t *b, void *scratch);

typedef struct {
    const int32_t *c; /* a C of n outputs for each segment */
    int n, n_segments;
    const float *scales, *biases; /* for each output; the second may be NULL */
} tk_rknn_sums;

/* Fills outputs [begin, end) of the rows' floats. Both are multiples of TK_RKNN_B_TILE. */
void tk_rknn_take_results(const tk_rknn_sums *sums, int begin, int end, const tk_rknn_rows *rows);

#endif
