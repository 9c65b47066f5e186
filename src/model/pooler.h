/* What an embedding model or a reranker makes of its hidden rows: it pools them into one, and takes that through a few
 * dense layers. These run on the host, once for each input. */
#ifndef TK_POOLER_H
#define TK_POOLER_H

#include <stdbool.h>

typedef enum { TK_POOLER_MEAN, TK_POOLER_FIRST, TK_POOLER_LAST } tk_pooler_rows;

typedef struct {
    int n_inputs, n_outputs;
    float *weights; /* a row for each output; NULL in a model without weights */
    float *biases;  /* may be NULL */
    bool has_tanh;
} tk_dense;

enum { TK_MAX_DENSE = 4 };

typedef struct tk_pooler {
    bool reranks; /* the result is one score, or the logits of "yes" and "no" */
    tk_pooler_rows rows;
    tk_dense dense[TK_MAX_DENSE];
    int n_dense;
    int width;       /* of the result */
    bool normalizes; /* the model itself gives vectors of unit length */
} tk_pooler;

/* The floats of scratch memory that tk_pooler_apply() needs. */
int tk_pooler_scratch_floats(const tk_pooler *pooler);

/* Takes a pooled row through the dense layers, and gives `width` values. */
void tk_pooler_apply(const tk_pooler *pooler, const float *row, float *scratch, float *out);

void tk_pooler_destroy(tk_pooler *pooler);

#endif
