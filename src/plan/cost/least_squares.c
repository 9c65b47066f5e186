#include "plan/cost/least_squares.h"

#include <assert.h>
#include <complex.h>
#include <math.h>
#include <string.h>

#include "base/buffer.h"

/* The part of a unit column that must lie outside the earlier ones. Rounding leaves about 1e-16 * sqrt(rows). */
#define INDEPENDENT 1e-9

/* Bit j stands for term j. */
typedef unsigned term_set;

static term_set first_terms(int count)
{
    return (1U << count) - 1;
}

/* hypot's result, without its symbol, which would make the packages need glibc 2.35. */
static double hypotenuse(double a, double b)
{
    return cabs(a + b * I);
}

/* Givens rotations, which leave `row` zero but for its residual. */
static void rotate_in(tk_least_squares *fit, double *row)
{
    for (int i = 0; i < fit->n_terms; i++) {
        if (row[i] == 0) continue;
        double *upper = fit->r[i];
        const double length = hypotenuse(upper[i], row[i]), cosine = upper[i] / length, sine = row[i] / length;
        for (int j = i; j <= fit->n_terms; j++) {
            const double above = upper[j];
            upper[j] = cosine * above + sine * row[j];
            row[j] = cosine * row[j] - sine * above;
        }
    }
}

void tk_least_squares_add(tk_least_squares *fit, const double *terms, double target, double weight)
{
    assert(fit->n_terms > 0 && fit->n_terms <= TK_MAX_TERMS && weight >= 0);
    const double scale = sqrt(weight);
    double row[TK_MAX_TERMS + 1];
    for (int j = 0; j < fit->n_terms; j++) row[j] = scale * terms[j];
    row[fit->n_terms] = scale * target;
    rotate_in(fit, row);
    fit->n_rows += weight > 0;
}

void tk_least_squares_merge(tk_least_squares *fit, const tk_least_squares *other)
{
    assert(fit->n_terms == other->n_terms);
    for (int i = 0; i < other->n_terms; i++) {
        double row[TK_MAX_TERMS + 1];
        memcpy(row, other->r[i], sizeof row);
        rotate_in(fit, row);
    }
    fit->n_rows += other->n_rows;
}

void tk_least_squares_reweigh(tk_least_squares *fit, double factor)
{
    const double scale = sqrt(factor);
    for (int i = 0; i < fit->n_terms; i++)
        for (int j = i; j <= fit->n_terms; j++) fit->r[i][j] *= scale;
}

static double column_length(const tk_least_squares *fit, int column)
{
    double length = 0;
    for (int i = 0; i < fit->n_terms; i++) length = hypotenuse(length, fit->r[i][column]);
    return length;
}

/* The first term that is a combination of the earlier ones, or -1. */
static int first_dependent(const tk_least_squares *fit)
{
    for (int j = 0; j < fit->n_terms; j++)
        if (fabs(fit->r[j][j]) <= INDEPENDENT * column_length(fit, j)) return j;
    return -1;
}

/* Fits column `target` with only the terms in `used`; the other coefficients are 0. If one of those terms is a
 * combination of the earlier ones, returns it and leaves the coefficients alone. Otherwise returns -1. */
static int solve_with(const tk_least_squares *fit, term_set used, int target, double *coefficients)
{
    tk_least_squares part = {0};
    int columns[TK_MAX_TERMS + 1];
    for (int j = 0; j < fit->n_terms; j++)
        if (used >> j & 1) columns[part.n_terms++] = j;
    columns[part.n_terms] = target;
    for (int i = 0; i < fit->n_terms; i++) {
        double row[TK_MAX_TERMS + 1];
        for (int j = 0; j <= part.n_terms; j++) row[j] = fit->r[i][columns[j]];
        rotate_in(&part, row);
    }
    const int dependent = first_dependent(&part);
    if (dependent >= 0) return columns[dependent];

    for (int j = 0; j < fit->n_terms; j++) coefficients[j] = 0;
    for (int i = part.n_terms - 1; i >= 0; i--) {
        double rest = part.r[i][part.n_terms];
        for (int j = i + 1; j < part.n_terms; j++) rest -= part.r[i][j] * coefficients[columns[j]];
        coefficients[columns[i]] = rest / part.r[i][i];
    }
    return -1;
}

tk_status tk_least_squares_check(const tk_least_squares *fit, const char *const *term_names, tk_error *err)
{
    if (fit->n_rows < (size_t)fit->n_terms)
        return tk_fail(err, TK_INVALID, "%d terms need at least as many observations, not %zu", fit->n_terms,
                       fit->n_rows);
    const int open = first_dependent(fit);
    if (open < 0) return TK_OK;
    const double length = column_length(fit, open);
    if (length == 0) return tk_fail(err, TK_INVALID, "the term %s is zero in every observation", term_names[open]);

    double shares[TK_MAX_TERMS] = {0};
    solve_with(fit, first_terms(open), open, shares);
    tk_buffer others = {0};
    for (int j = 0; j < open; j++)
        if (fabs(shares[j]) * column_length(fit, j) > sqrt(INDEPENDENT) * length)
            tk_buffer_printf(&others, "%s%s", others.size ? " and " : "", term_names[j]);
    tk_fail(err, TK_INVALID, "the observations cannot tell the term %s from %s", term_names[open],
            tk_buffer_text(&others));
    tk_buffer_free(&others);
    return TK_INVALID;
}

void tk_least_squares_solve(const tk_least_squares *fit, double *coefficients)
{
    term_set used = first_terms(fit->n_terms);
    for (int dependent; (dependent = solve_with(fit, used, fit->n_terms, coefficients)) >= 0;)
        used &= ~(1U << dependent);
}

/* Of `candidates`, the term whose rise from 0 would lower the residual fastest; -1 if none would. */
static int steepest_term(const tk_least_squares *fit, const double *coefficients, term_set candidates)
{
    const int n = fit->n_terms;
    double residuals[TK_MAX_TERMS];
    for (int i = 0; i < n; i++) {
        residuals[i] = fit->r[i][n];
        for (int j = i; j < n; j++) residuals[i] -= fit->r[i][j] * coefficients[j];
    }
    int best = -1;
    double best_slope = 1e-13 * column_length(fit, n); /* above rounding */
    for (int j = 0; j < n; j++) {
        const double length = column_length(fit, j);
        if (!(candidates >> j & 1) || length == 0) continue;
        double slope = 0;
        for (int i = 0; i <= j; i++) slope += fit->r[i][j] / length * residuals[i];
        if (slope > best_slope) best = j, best_slope = slope;
    }
    return best;
}

/* Moves towards `goal` until a coefficient reaches zero, and returns that term; -1 on arrival. */
static int step_towards(int n_terms, const double *goal, double *coefficients)
{
    int blocker = -1;
    double step = 1;
    for (int j = 0; j < n_terms; j++) {
        if (goal[j] >= 0) continue;
        const double room = coefficients[j] / (coefficients[j] - goal[j]);
        if (room <= step) blocker = j, step = room;
    }
    for (int j = 0; j < n_terms; j++)
        coefficients[j] = j == blocker ? 0 : fmax(0, (1 - step) * coefficients[j] + step * goal[j]);
    return blocker;
}

/* Lawson and Hanson's active-set method. It ends by itself; the limit is against cycles that rounding might cause. */
void tk_least_squares_solve_non_negative(const tk_least_squares *fit, double *coefficients)
{
    const int n = fit->n_terms;
    for (int j = 0; j < n; j++) coefficients[j] = 0;
    term_set used = 0, useless = 0;
    for (int round = 0; round < 10 * n; round++) {
        const int entering = steepest_term(fit, coefficients, ~(used | useless));
        if (entering < 0) return;
        double goal[TK_MAX_TERMS];
        if (solve_with(fit, used | 1U << entering, n, goal) >= 0 || goal[entering] <= 0) {
            useless |= 1U << entering;
            continue;
        }
        used |= 1U << entering;
        useless = 0;
        for (int leaving; (leaving = step_towards(n, goal, coefficients)) >= 0;) {
            used &= ~(1U << leaving);
            solve_with(fit, used, n, goal); /* a part of an independent set is independent */
        }
    }
}
