#include "model/pooler.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"

enum { SUMS = 8 }; /* that run side by side, so that the compiler can use vectors */

static float dot(const float *a, const float *b, int n)
{
    float sums[SUMS] = {0}, total = 0;
    int i = 0;
    for (; i + SUMS <= n; i += SUMS)
        for (int j = 0; j < SUMS; j++) sums[j] += a[i + j] * b[i + j];
    for (; i < n; i++) total += a[i] * b[i];
    for (int j = 0; j < SUMS; j++) total += sums[j];
    return total;
}

int tk_pooler_scratch_floats(const tk_pooler *pooler)
{
    int count = 0;
    for (int i = 0; i < pooler->n_dense; i++) count += pooler->dense[i].n_outputs;
    return count;
}

void tk_pooler_apply(const tk_pooler *pooler, const float *row, float *scratch, float *out)
{
    for (const tk_dense *dense = pooler->dense; dense < pooler->dense + pooler->n_dense; dense++) {
        for (int i = 0; i < dense->n_outputs; i++) {
            const float sum = dot(dense->weights + (size_t)i * dense->n_inputs, row, dense->n_inputs) +
                              (dense->biases ? dense->biases[i] : 0);
            scratch[i] = dense->has_tanh ? tanhf(sum) : sum;
        }
        row = scratch;
        scratch += dense->n_outputs;
    }
    memcpy(out, row, (size_t)pooler->width * sizeof *out);
}

void tk_pooler_destroy(tk_pooler *pooler)
{
    for (int i = 0; pooler && i < pooler->n_dense; i++) {
        tk_free(pooler->dense[i].weights);
        tk_free(pooler->dense[i].biases);
    }
    tk_free(pooler);
}
