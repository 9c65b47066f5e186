/* The steps of a recurrent layer. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "checkasm.h"

#define TOLERANCE 1e-5F

bool check_convolve(check *c, int unused)
{
    (void)unused;
    const int n = c->timing ? 384 : tk_random_int(&c->random, 1, 100),
              taps = c->timing ? 4 : tk_random_int(&c->random, 1, 5);
    snprintf(c->shape, sizeof c->shape, "n %d, %d taps", n, taps);
    const float *rows = random_floats(c, (size_t)taps * n, c->extreme ? 1e3F : 4),
                *weights = random_floats(c, (size_t)taps * n, 1);
    float *found = allocate(n * sizeof *found), *wanted = allocate(n * sizeof *wanted);
    tk_kernels_ref.convolve(wanted, rows, weights, taps, n);
    TIMED (c, n, "G values/s") c->variant->convolve(found, rows, weights, taps, n);
    return close_floats(c, found, wanted, n, TOLERANCE);
}

static const float *random_shares(check *c, int count)
{
    float *shares = random_floats(c, count, 1);
    for (int i = 0; i < count; i++) shares[i] = c->extreme ? (float)(shares[i] > 0) : fabsf(shares[i]);
    return shares;
}

bool check_delta(check *c, int unused)
{
    (void)unused;
    tk_delta job = {.key_dim = c->timing ? 128 : 2 * tk_random_int(&c->random, 1, 40),
                    .n_columns = TK_DELTA_COLUMNS * (c->timing ? 4 : tk_random_int(&c->random, 1, 3)),
                    .n_tokens = c->timing ? TK_DELTA_TOKENS : tk_random_int(&c->random, 1, TK_DELTA_TOKENS)};
    snprintf(c->shape, sizeof c->shape, "%d by %d, %d tokens", job.key_dim, job.n_columns, job.n_tokens);
    const size_t n_cells = (size_t)job.key_dim * job.n_columns, n_out = (size_t)job.n_tokens * job.n_columns;
    job.input_stride = 2 * (size_t)job.key_dim + job.n_columns;
    /* Keys longer than 1 would make the rule diverge. */
    job.inputs = random_floats(c, job.n_tokens * job.input_stride, 1 / sqrtf((float)job.key_dim));
    job.from = random_floats(c, n_cells, 1);
    job.decays = random_shares(c, job.n_tokens);
    job.strengths = random_shares(c, job.n_tokens);

    tk_delta runs[3] = {job, job, job}, *wanted = runs, *found = runs + 1, *single = runs + 2;
    for (size_t i = 0; i < TK_COUNT(runs); i++) {
        runs[i].to = allocate(n_cells * sizeof(float));
        runs[i].out = allocate(n_out * sizeof(float));
    }
    tk_kernels_ref.delta(wanted);
    TIMED (c, 4.0 * (double)n_cells * job.n_tokens, "GMAC/s") c->variant->delta(found);

    /* The bits do not depend on how many tokens go together. */
    tk_delta one = *single;
    one.n_tokens = 1;
    for (int i = 0; i < job.n_tokens; i++, one.decays++, one.strengths++) {
        c->variant->delta(&one);
        one.from = one.to;
        one.inputs += job.input_stride;
        one.out += job.n_columns;
    }
    if (!same_bytes(c, single->to, found->to, n_cells * sizeof(float)) ||
        !same_bytes(c, single->out, found->out, n_out * sizeof(float)))
        return false;
    return close_floats(c, found->to, wanted->to, n_cells, TOLERANCE) &&
           close_floats(c, found->out, wanted->out, n_out, TOLERANCE);
}
