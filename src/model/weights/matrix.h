/* A weight matrix where the model file keeps it: n outputs, each a row of k inputs. */
#ifndef TK_MATRIX_H
#define TK_MATRIX_H

#include "base/error.h"
#include "file/tensor/tensor.h"

typedef enum {
    TK_STORED_AS_ROWS,
    TK_STORED_AS_COLUMNS, /* floats, with an output's weights down a column */
    TK_STORED_APART,      /* MXFP4 in a folder: `tensor` has the codes, and `exponents` the rest */
} tk_matrix_storage;

enum { TK_MXFP4_WEIGHTS = 32 }; /* in a block */

typedef struct {
    tk_type type; /* below TK_TYPE_COUNT; k is a whole number of its blocks */
    int k, n;
    const tk_tensor *tensor; /* NULL in a model without weights */
    int first_row;           /* where this matrix starts in a tensor that joins several (Phi-3) */
    bool is_interleaved;     /* it has every other row from there on */
    int crossed_rows;        /* if not 0, the second and third quarters of each run of so many rows change places */
    tk_matrix_storage storage;
    const tk_tensor *exponents;

    /* For TK_AWQ128 (awq_group is a multiple of 128) and TK_AWQ32 (of 32): `tensor` is qweight, I32 [k][N/8];
     * these are qzeros, I32 [k/awq_group][N/8], and scales, any float type, [k/awq_group][N]. */
    const tk_tensor *awq_zeros, *awq_scales;
    int awq_group;
} tk_matrix;

#endif
