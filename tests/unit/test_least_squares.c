/* Least squares against closed forms, and the non-negative variant against trying every set of terms. */
#include <math.h>

#include "base/random.h"
#include "plan/cost/least_squares.h"
#include "support/test.h"

#define assert_close(value, wanted, relative) assert_true(fabs((value) - (wanted)) <= (relative)*fabs(wanted))

static const char *const names[] = {"a", "b", "c", "d"};

static void a_line_has_the_textbook_fit(void **state)
{
    (void)state;
    tk_least_squares fit = {.n_terms = 2};
    const double ys[] = {6, 5, 7, 10};
    for (int i = 0; i < 4; i++) tk_least_squares_add(&fit, (double[]){1, i + 1}, ys[i], 1);
    double x[2];
    tk_least_squares_solve(&fit, x);
    assert_close(x[0], 3.5, 1e-14);
    assert_close(x[1], 1.4, 1e-14);
}

static void units_do_not_matter(void **state)
{
    (void)state;
    tk_error err;
    tk_least_squares fit = {.n_terms = 4};
    const double wanted[] = {3e170, 2, 5e-170, 7e-9};
    for (int i = 1; i <= 20; i++)
        tk_least_squares_add(&fit, (double[]){1e-170, i, 1e170 * i * i, 1e9 / i}, 3 + 2 * i + 5 * i * i + 7.0 / i, 1);
    assert_ok(tk_least_squares_check(&fit, names, &err));
    double x[4], y[4];
    tk_least_squares_solve(&fit, x);
    tk_least_squares_solve_non_negative(&fit, y);
    for (int j = 0; j < 4; j++) assert_close(x[j], wanted[j], 1e-10);
    for (int j = 0; j < 4; j++) assert_close(y[j], wanted[j], 1e-10);
}

static void weights_fading_and_merging_give_the_weighted_mean(void **state)
{
    (void)state;
    tk_least_squares fit = {.n_terms = 1}, other = fit;
    tk_least_squares_add(&fit, (double[]){1}, 10, 8);
    tk_least_squares_reweigh(&fit, 0.25);
    tk_least_squares_add(&other, (double[]){1}, 20, 3);
    tk_least_squares_add(&other, (double[]){1}, 1e9, 0);
    tk_least_squares_merge(&fit, &other);
    double mean;
    tk_least_squares_solve(&fit, &mean);
    assert_close(mean, (2 * 10 + 3 * 20) / 5.0, 1e-14);
    assert_int_equal(fit.n_rows, 2);
}

static void an_open_term_is_named(void **state)
{
    (void)state;
    tk_error err;
    tk_least_squares sum = {.n_terms = 4}, zero = sum;
    for (int i = 0; i < 1000; i++) {
        if (i == 3) assert_fails(tk_least_squares_check(&sum, names, &err), TK_INVALID, "not 3");
        tk_least_squares_add(&sum, (double[]){1, sin(i), i, 0.1 * i + 7}, 2 + 3 * i, 1);
        tk_least_squares_add(&zero, (double[]){1, 0, i, i * i}, i, 1);
    }
    assert_fails(tk_least_squares_check(&sum, names, &err), TK_INVALID, "the term d from a and c");
    assert_fails(tk_least_squares_check(&zero, names, &err), TK_INVALID, "the term b is zero");
    double x[4];
    tk_least_squares_solve(&sum, x);
    assert_close(x[0], 2, 1e-9);
    assert_close(x[2], 3, 1e-9);
    assert_true(x[3] == 0);
}

enum { TERMS = 5, MAX_ROWS = 12 };

typedef struct {
    int n_rows;
    double rows[MAX_ROWS][TERMS + 1];
} problem;

static tk_least_squares with_terms(const problem *p, unsigned used)
{
    tk_least_squares fit = {.n_terms = TERMS};
    for (int i = 0; i < p->n_rows; i++) {
        double terms[TERMS];
        for (int j = 0; j < TERMS; j++) terms[j] = used >> j & 1 ? p->rows[i][j] : 0;
        tk_least_squares_add(&fit, terms, p->rows[i][TERMS], 1);
    }
    return fit;
}

/* Infinite if a coefficient is negative. */
static double squared_error(const problem *p, const double *x)
{
    double sum = 0;
    for (int i = 0; i < p->n_rows; i++) {
        double residual = p->rows[i][TERMS];
        for (int j = 0; j < TERMS; j++) residual -= x[j] < 0 ? INFINITY : x[j] * p->rows[i][j];
        sum += residual * residual;
    }
    return sum;
}

static void non_negative_is_the_best_of_every_set_of_terms(void **state)
{
    (void)state;
    tk_random random = {6};
    for (int trial = 0; trial < 400; trial++) {
        problem p = {.n_rows = tk_random_int(&random, 1, MAX_ROWS)};
        for (int i = 0; i < p.n_rows; i++) {
            for (int j = 0; j <= TERMS; j++) p.rows[i][j] = tk_random_unit(&random) - 0.3;
            if (trial % 4 == 0) p.rows[i][3] = 2 * p.rows[i][0] - p.rows[i][1];
        }
        double x[TERMS], least = INFINITY;
        tk_least_squares fit;
        for (unsigned used = 0; used < 1U << TERMS; used++) {
            fit = with_terms(&p, used);
            tk_least_squares_solve(&fit, x);
            least = fmin(least, squared_error(&p, x));
        }
        tk_least_squares_solve_non_negative(&fit, x);
        assert_true(fabs(squared_error(&p, x) - least) < 1e-10);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_has_the_textbook_fit),
        cmocka_unit_test(units_do_not_matter),
        cmocka_unit_test(weights_fading_and_merging_give_the_weighted_mean),
        cmocka_unit_test(an_open_term_is_named),
        cmocka_unit_test(non_negative_is_the_best_of_every_set_of_terms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
