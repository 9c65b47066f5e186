/* Predicted time is linear in the terms, except where a trial passes from one limit to another (compute or memory). So
 * the cost model itself is differentiated at the present figures, the linear problem is solved, and that is repeated.
 * Nothing here knows the model's formulas. */
#include "runtime/calibration/fit.h"

#include <math.h>

#include "plan/cost/least_squares.h"

_Static_assert(TK_TERM_COUNT <= TK_MAX_TERMS, "every term may be fitted at once");

enum { STEPS = 12 };

#define LEAST_NS 1e-6 /* for a unit of work, so that a rate stays within what a profile may hold */
#define NUDGE 1e-9

static void read_terms(const tk_device_profile *device, tk_type type, double terms[TK_TERM_COUNT])
{
    terms[TK_TERM_SUBMIT] = device->submit_us;
    terms[TK_TERM_OP] = device->op_us;
    terms[TK_TERM_RECONFIGURE] = device->reconfigure_us;
    terms[TK_TERM_INPUT] = device->input_ns;
    terms[TK_TERM_OUTPUT] = device->output_ns;
    terms[TK_TERM_COPY] = device->copy_ns;
    terms[TK_TERM_BYTE] = 1 / device->gb_per_s;
    terms[TK_TERM_ATTENTION] = device->matmul_only ? 0 : 1 / device->attention_gmac_per_s;
    terms[TK_TERM_ROW] = device->matmul_only ? 0 : 1 / device->row_gvalues_per_s;
    terms[TK_TERM_MULTIPLY_ADD] = 1 / device->rates[type].gmac_per_s;
    terms[TK_TERM_WEIGHT] = device->rates[type].half_rate_rows / device->rates[type].gmac_per_s;
    terms[TK_TERM_CONVERT_IN] = device->convert_in_ns;
    terms[TK_TERM_CONVERT_OUT] = device->convert_out_ns;
}

static double rate_of(double ns)
{
    return 1 / fmax(ns, LEAST_NS);
}

static void write_terms(tk_device_profile *device, tk_type type, const double terms[TK_TERM_COUNT])
{
    device->submit_us = terms[TK_TERM_SUBMIT];
    device->op_us = terms[TK_TERM_OP];
    device->reconfigure_us = terms[TK_TERM_RECONFIGURE];
    device->input_ns = terms[TK_TERM_INPUT];
    device->output_ns = terms[TK_TERM_OUTPUT];
    device->copy_ns = terms[TK_TERM_COPY];
    device->gb_per_s = rate_of(terms[TK_TERM_BYTE]);
    device->attention_gmac_per_s = device->matmul_only ? 0 : rate_of(terms[TK_TERM_ATTENTION]);
    device->row_gvalues_per_s = device->matmul_only ? 0 : rate_of(terms[TK_TERM_ROW]);
    const double rate = rate_of(terms[TK_TERM_MULTIPLY_ADD]);
    device->rates[type] = (tk_matmul_rate){rate, fmin(terms[TK_TERM_WEIGHT] * rate, TK_RIG_WIDTH)};
    device->convert_in_ns = terms[TK_TERM_CONVERT_IN];
    device->convert_out_ns = terms[TK_TERM_CONVERT_OUT];
}

static double mean_square_error(const tk_rig *rig, const tk_fit *fit, const tk_profile *profile)
{
    double sum = 0, weights = 0;
    for (const tk_timed_trial *seen = fit->observations; seen < fit->observations + fit->n_observations; seen++) {
        const double error = tk_trial_cost(seen->trial, rig, profile).seconds / seen->seconds - 1;
        sum += seen->weight * error * error;
        weights += seen->weight;
    }
    return sum / weights;
}

static double seconds_with(const tk_rig *rig, const tk_fit *fit, tk_profile *profile, const double *terms,
                           const tk_trial *trial)
{
    write_terms(&profile->devices[fit->device], fit->type, terms);
    return tk_trial_cost(trial, rig, profile).seconds;
}

static void step(const tk_rig *rig, const tk_fit *fit, tk_profile *profile)
{
    double terms[TK_TERM_COUNT], solution[TK_TERM_COUNT];
    bool is_felt[TK_TERM_COUNT] = {false};
    read_terms(&profile->devices[fit->device], fit->type, terms);
    tk_least_squares problem = {.n_terms = TK_TERM_COUNT};
    for (const tk_timed_trial *seen = fit->observations; seen < fit->observations + fit->n_observations; seen++) {
        const double predicted_s = seconds_with(rig, fit, profile, terms, seen->trial);
        double slopes[TK_TERM_COUNT] = {0}, fixed_s = predicted_s;
        for (int t = 0; t < TK_TERM_COUNT; t++) {
            if (!(fit->terms >> t & 1)) continue;
            const double value = terms[t], nudge = NUDGE + value * 1e-6;
            terms[t] += nudge;
            const double change_s = seconds_with(rig, fit, profile, terms, seen->trial) - predicted_s;
            terms[t] = value;
            if (change_s < 1e-14 * predicted_s) continue; /* only rounding */
            slopes[t] = change_s / nudge;
            fixed_s -= slopes[t] * value;
            is_felt[t] = true;
        }
        tk_least_squares_add(&problem, slopes, seen->seconds - fixed_s, seen->weight / (seen->seconds * seen->seconds));
    }
    /* Where only one height is limited by arithmetic, any half rate fits: a faint pull then settles it at none. */
    const double pull[TK_TERM_COUNT] = {[TK_TERM_WEIGHT] = rate_of(terms[TK_TERM_MULTIPLY_ADD])};
    tk_least_squares_add(&problem, pull, 0, 1e-9);
    tk_least_squares_solve_non_negative(&problem, solution);
    for (int t = 0; t < TK_TERM_COUNT; t++)
        if (is_felt[t])
            terms[t] = solution[t] < 10 * NUDGE ? 0 : solution[t]; /* so that a cost of none reads as none */
    write_terms(&profile->devices[fit->device], fit->type, terms);
}

double tk_calibration_fit(const tk_rig *rig, const tk_fit *fit, tk_profile *profile)
{
    tk_profile trial = *profile;
    double least = mean_square_error(rig, fit, profile);
    for (int i = 0; i < STEPS; i++) {
        step(rig, fit, &trial);
        const double error = mean_square_error(rig, fit, &trial);
        if (error >= least) continue;
        least = error;
        *profile = trial;
    }
    return least;
}
