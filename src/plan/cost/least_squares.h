/* Linear least squares by QR. Each row is rotated into a triangular factor as it comes, so a problem has a fixed size
 * however many rows it has seen, allocates nothing, and may be copied by assignment. Every comparison is made on
 * columns scaled to unit length, so the terms' units do not matter.
 *
 *     tk_least_squares fit = {.n_terms = 2};
 *     for each sample: tk_least_squares_add(&fit, (double[]){1, bytes}, time_ns, 1);
 *     TK_TRY(tk_least_squares_check(&fit, (const char *[]){"overhead", "bytes"}, err));
 *     tk_least_squares_solve(&fit, coefficients);
 */
#ifndef TK_LEAST_SQUARES_H
#define TK_LEAST_SQUARES_H

#include <stddef.h>

#include "base/error.h"

#define TK_MAX_TERMS 13

/* Start from {.n_terms = N}. */
typedef struct {
    int n_terms;
    size_t n_rows;
    double r[TK_MAX_TERMS][TK_MAX_TERMS + 1]; /* upper triangular; column n_terms has the rotated targets */
} tk_least_squares;

/* Adds weight * (terms . coefficients - target)^2 to what is minimised. All are finite, and the weight is not
 * negative. A weight of 1 / target^2 fits relative errors. */
void tk_least_squares_add(tk_least_squares *fit, const double *terms, double target, double weight);

/* Adds the rows of another problem with the same terms. */
void tk_least_squares_merge(tk_least_squares *fit, const tk_least_squares *other);

/* Multiplies the weight of every row so far, so that old ones can fade. */
void tk_least_squares_reweigh(tk_least_squares *fit, double factor);

/* TK_INVALID unless the rows determine every coefficient. The message names the first term that they leave open, and
 * the earlier ones that it cannot be told from. */
tk_status tk_least_squares_check(const tk_least_squares *fit, const char *const *term_names, tk_error *err);

/* Both give a best fit even where the check fails: a term that adds nothing to the others gets 0. */
void tk_least_squares_solve(const tk_least_squares *fit, double *coefficients);
void tk_least_squares_solve_non_negative(const tk_least_squares *fit, double *coefficients);

#endif
