/* Which trials are run, and what is made of their times. A round runs every trial once, so that a spell of noise costs
 * each of them one sample, and not one of them all its samples. */
#include "runtime/calibration/calibrate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "runtime/calibration/fit.h"

enum {
    N_HEIGHTS = 4,
    SMALLEST_K = 256, /* the largest block of any type */
    SMALLEST_WIDTH = 2 * SMALLEST_K,
    CHAIN = 8, /* small matmuls in a trial of the floors */
    WANTED_ROUNDS = 5,
};

enum {
    SUBMISSIONS,
    OPERATIONS,
    RECONFIGURATIONS,
    WIDE_K, /* tells reconfiguring from the cost of the larger K */
    SHORT_K,
    SHORT_N,
    ATTENTION,
    ROWS,
    CONVERT_IN, /* these two are run by the host */
    CONVERT_OUT,
    OFFLOADED_IN, /* and these by the converter */
    OFFLOADED_OUT,
    PART_OF_STREAM,
    N_OTHER_TRIALS,
};

static const int heights[N_HEIGHTS] = {1, 16, 64, TK_RIG_ROWS};

#define DECODE_WEIGHT 4.0      /* every token of a reply is at M = 1 */
#define POWER_SHARE 0.03       /* of the budget, for each reading of power */
#define SIMULATED_POWER_S 1e-3 /* a virtual meter is exact at once */
#define NOTABLE_LOSS 0.97      /* of bandwidth, below which the devices are taken to have met a shared limit */

/* A trial without work is skipped. */
typedef struct {
    int width; /* of its matmuls */
    tk_trial matmuls[TK_TYPE_COUNT][N_HEIGHTS];
    tk_trial stream; /* M = 1, through all the streamed matrices */
    tk_trial others[N_OTHER_TRIALS];
    tk_trial computing_together, streaming_together;
} device_trials;

typedef struct {
    const tk_calibration_options *options;
    tk_calibration *result;
    int64_t start_ns;
    tk_machine machine;
    tk_runtime *runtime;
    tk_binding binding;
    tk_rig rig;
    tk_type reference; /* the type on which all but the types' own rates are measured */
    int devices[TK_MAX_DEVICES], n_devices;
    device_trials trials[TK_MAX_DEVICES];
} calibrator;

static double elapsed_s(const calibrator *c)
{
    return (double)(tk_now_ns() - c->start_ns) * 1e-9;
}

static bool all_take(const calibrator *c, tk_type type)
{
    for (int i = 0; i < c->n_devices; i++)
        if (!c->machine.profile.devices[c->devices[i]].rates[type].gmac_per_s) return false;
    return true;
}

static void list_devices(calibrator *c)
{
    c->result->devices = c->machine.in_use | 1;
    c->n_devices = 0;
    for (int d = 0; d < c->machine.profile.n_devices; d++)
        if (c->result->devices >> d & 1) c->devices[c->n_devices++] = d;
}

static tk_status choose_subjects(calibrator *c, tk_error *err)
{
    list_devices(c);
    for (int i = 0; i < c->n_devices; i++) {
        const tk_device_profile *prior = &c->machine.profile.devices[c->devices[i]];
        if (TK_MAX(prior->k_step, prior->n_step) > SMALLEST_K)
            return tk_fail(err, TK_UNSUPPORTED, "the %s cannot be calibrated: it aligns K or N to more than %d",
                           prior->name, SMALLEST_K);
    }
    /* Of the usual types, Q8_0 does the least arithmetic for a byte, so it shows the bandwidth best. */
    int type = all_take(c, TK_Q8_0) ? TK_Q8_0 : TK_TYPE_COUNT - 1;
    while (type >= 0 && !all_take(c, (tk_type)type)) type--;
    if (type < 0) return tk_fail(err, TK_UNSUPPORTED, "these devices have no weight type in common to calibrate on");
    c->reference = (tk_type)type;
    c->result->types = c->options->types ? c->options->types | 1U << type : (1U << TK_TYPE_COUNT) - 1;
    return TK_OK;
}

static void add_matmul(const calibrator *c, tk_trial *trial, int op, int k, int n)
{
    tk_work *work = tk_trial_add(trial, &c->rig, op);
    work->k.end = k;
    work->n.end = n;
}

static void plan_matmuls(const calibrator *c, tk_trial *trial, int device, int rows, int first_op, int count, int k,
                         int n)
{
    tk_trial_begin(trial, &c->rig, device, rows, 0);
    for (int i = 0; i < count; i++) add_matmul(c, trial, first_op + i, k, n);
}

static void plan_floors(const calibrator *c, int device, device_trials *t)
{
    const tk_device_profile *prior = &c->machine.profile.devices[device];
    /* A column step for each thread, so that an operation pays for waking them all. */
    const int columns = TK_COLUMN_STEP * TK_MAX(c->machine.cores[device].threads, 1);
    const int n = TK_MIN(TK_ROUND_UP(columns, prior->n_step), t->width);
    plan_matmuls(c, &t->others[SUBMISSIONS], device, 1, 0, CHAIN, SMALLEST_K, n);
    plan_matmuls(c, &t->others[RECONFIGURATIONS], device, 1, 0, CHAIN, SMALLEST_K, n);
    plan_matmuls(c, &t->others[WIDE_K], device, 1, 0, CHAIN, 2 * SMALLEST_K, n);
    for (int i = 1; i < CHAIN; i += 2) t->others[RECONFIGURATIONS].work[i].k.end *= 2;
    t->others[SUBMISSIONS].in_submission = t->others[RECONFIGURATIONS].in_submission = t->others[WIDE_K].in_submission =
        1;
    if (!prior->matmul_only) plan_matmuls(c, &t->others[OPERATIONS], device, 1, 0, CHAIN, SMALLEST_K, n);
}

/* A device with fixed shapes takes no parts of matrices, so its two values of K come from two matrices. */
static void plan_whole_floors(const calibrator *c, int device, device_trials *t)
{
    const tk_rig *rig = &c->rig;
    tk_trial_begin(&t->others[SUBMISSIONS], rig, device, 1, 0);
    tk_trial_begin(&t->others[RECONFIGURATIONS], rig, device, 1, 0);
    tk_trial_begin(&t->others[WIDE_K], rig, device, 1, 0);
    for (int i = 0; i < CHAIN; i++) {
        tk_trial_add(&t->others[SUBMISSIONS], rig, rig->narrow_op);
        tk_trial_add(&t->others[RECONFIGURATIONS], rig, i % 2 ? i : rig->narrow_op);
        tk_trial_add(&t->others[WIDE_K], rig, i);
    }
}

static void plan_conversion(const calibrator *c, tk_trial *trial, int converter, int device, tk_work_kind kind)
{
    plan_matmuls(c, trial, converter, TK_RIG_ROWS, 0, 1, TK_RIG_WIDTH, TK_RIG_WIDTH);
    trial->work[0].kind = kind;
    trial->work[0].accelerator = device;
}

static void plan_device(calibrator *c, int index, int width)
{
    const tk_rig *rig = &c->rig;
    const int device = c->devices[index], first = rig->first_op_of[c->reference];
    const tk_device_profile *prior = &c->machine.profile.devices[device];
    device_trials *t = &c->trials[device];
    t->width = width;
    const unsigned types = prior->fixed_shapes ? 1U << c->reference : c->result->types; /* it has one layout for all */
    for (int type = 0; type < TK_TYPE_COUNT; type++)
        for (int h = 0; h < N_HEIGHTS && types >> type & 1 && prior->rates[type].gmac_per_s; h++)
            plan_matmuls(c, &t->matmuls[type][h], device, heights[h], rig->first_op_of[type],
                         h ? 1 : TK_RIG_MATRICES_OF_TYPE, width, width);
    plan_matmuls(c, &t->stream, device, 1, 0, rig->n_streamed, width, width);
    if (prior->fixed_shapes) {
        plan_whole_floors(c, device, t);
    } else {
        plan_matmuls(c, &t->others[SHORT_K], device, TK_RIG_ROWS, first, 1, SMALLEST_K, width);
        plan_matmuls(c, &t->others[SHORT_N], device, TK_RIG_ROWS, first + 1, 1, width, SMALLEST_K);
        plan_floors(c, device, t);
    }
    for (int i = 0, converter = tk_profile_converter(&c->machine.profile); i < 2; i++) {
        const tk_work_kind kind = i ? TK_WORK_CONVERT_OUT : TK_WORK_CONVERT_IN;
        if (!(i ? prior->convert_out_ns : prior->convert_in_ns)) continue;
        plan_conversion(c, &t->others[CONVERT_IN + i], 0, device, kind);
        if (converter) plan_conversion(c, &t->others[OFFLOADED_IN + i], converter, device, kind);
    }
    if (!prior->matmul_only) {
        const int positions = TK_RIG_POSITIONS * width / TK_RIG_WIDTH;
        tk_trial_begin(&t->others[ATTENTION], rig, device, positions / 4, positions - positions / 4);
        tk_trial_add(&t->others[ATTENTION], rig, rig->attention_op);
        tk_trial_begin(&t->others[ROWS], rig, device, positions / 4, 0);
        for (int i = 0; i < TK_RIG_ROW_OPS; i++) tk_trial_add(&t->others[ROWS], rig, rig->first_row_op + i);
    }
    if (c->n_devices == 1) return;
    /* Each device streams matrices of its own, or one would fetch them into the cache for the others. */
    const int share = rig->n_streamed / c->n_devices;
    plan_matmuls(c, &t->others[PART_OF_STREAM], device, 1, index * share, share, width, width);
    plan_matmuls(c, &t->streaming_together, device, 1, index * share, share, width, width);
    plan_matmuls(c, &t->computing_together, device, TK_RIG_ROWS, first, 1, width, width);
}

static double estimated_round_s(const calibrator *c, const device_trials *t)
{
    double seconds = N_HEIGHTS * tk_trial_cost(&t->stream, &c->rig, &c->machine.profile).seconds;
    for (int type = 0; type < TK_TYPE_COUNT; type++)
        for (int h = 0; h < N_HEIGHTS; h++)
            seconds += tk_trial_cost(&t->matmuls[type][h], &c->rig, &c->machine.profile).seconds;
    for (int i = 0; i < N_OTHER_TRIALS; i++)
        seconds += tk_trial_cost(&t->others[i], &c->rig, &c->machine.profile).seconds;
    return c->machine.evidence == TK_SIMULATED ? 0 : seconds * c->machine.stretch;
}

static tk_status run_trials(calibrator *c, tk_trial *const *trials, int n_trials, double least_s, tk_error *err)
{
    if (!tk_progress_report(&c->options->progress, "seconds of calibration", (uint64_t)elapsed_s(c),
                            (uint64_t)ceil(c->options->budget_s)))
        return tk_fail(err, TK_CANCELLED, "cancelled");
    return trials[0]->n_work ? tk_rig_run(&c->rig, trials, n_trials, least_s, err) : TK_OK;
}

static tk_status run_alone(calibrator *c, tk_trial *trial, tk_error *err)
{
    return run_trials(c, &trial, 1, 0, err);
}

/* A GPU may be a thousand times faster than its driver dares to guess. One small trial tells. */
static tk_status measure_misjudgement(calibrator *c, int index, double *factor, tk_error *err)
{
    const int device = c->devices[index];
    *factor = 1;
    if (!c->machine.drivers[device] || c->machine.profile.devices[device].kind != TK_KIND_GPU) return TK_OK;
    plan_device(c, index, SMALLEST_WIDTH);
    tk_trial *trial = &c->trials[device].matmuls[c->reference][N_HEIGHTS - 1];
    TK_TRY(run_alone(c, trial, err));
    *factor = trial->samples_s[0] / tk_trial_cost(trial, &c->rig, &c->machine.profile).seconds;
    return TK_OK;
}

/* Each device gets the widest matmuls that leave time for enough rounds. */
static tk_status plan_trials(calibrator *c, tk_error *err)
{
    const double round_s = c->options->budget_s / (WANTED_ROUNDS * c->n_devices);
    for (int i = 0; i < c->n_devices; i++) {
        double factor;
        TK_TRY(measure_misjudgement(c, i, &factor, err));
        for (int width = TK_RIG_WIDTH; width >= SMALLEST_WIDTH; width /= 2) {
            plan_device(c, i, width);
            if (c->machine.profile.devices[c->devices[i]].fixed_shapes ||
                factor * estimated_round_s(c, &c->trials[c->devices[i]]) <= round_s)
                break;
        }
    }
    return TK_OK;
}

/* The stream also drives the other matrices out of the caches, as the rest of a model does. */
static tk_status run_device(calibrator *c, device_trials *t, tk_error *err)
{
    for (int h = 0; h < N_HEIGHTS; h++) {
        TK_TRY(run_alone(c, &t->stream, err));
        for (int type = 0; type < TK_TYPE_COUNT; type++) TK_TRY(run_alone(c, &t->matmuls[type][h], err));
    }
    for (int i = 0; i < N_OTHER_TRIALS; i++) TK_TRY(run_alone(c, &t->others[i], err));
    return TK_OK;
}

static tk_status run_round(calibrator *c, tk_error *err)
{
    tk_trial *computing[TK_MAX_DEVICES] = {&c->trials[0].computing_together};
    tk_trial *streaming[TK_MAX_DEVICES] = {&c->trials[0].streaming_together};
    for (int i = 0; i < c->n_devices; i++) {
        device_trials *t = &c->trials[c->devices[i]];
        TK_TRY(run_device(c, t, err));
        computing[i] = &t->computing_together;
        streaming[i] = &t->streaming_together;
    }
    TK_TRY(run_trials(c, computing, c->n_devices, 0, err));
    return run_trials(c, streaming, c->n_devices, 0, err);
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The first sample is the warm-up, and counts only if there is no other. A real device's time is the median. A paced
 * one is never early, so its time is the least. */
static double seconds_of(const calibrator *c, tk_trial *trial)
{
    const int first = trial->n_samples > 1, count = trial->n_samples - first;
    qsort(trial->samples_s + first, (size_t)count, sizeof(double), compare_doubles);
    return fmax(trial->samples_s[first + (c->machine.evidence == TK_MEASURED ? (count - 1) / 2 : 0)], 1e-9);
}

static void observe(const calibrator *c, tk_trial *trial, double weight, tk_timed_trial *observations, tk_fit *fit)
{
    if (trial->n_work) observations[fit->n_observations++] = (tk_timed_trial){trial, seconds_of(c, trial), weight};
}

static double rate_in(const calibrator *c, tk_trial *trial)
{
    const tk_costs costs = {&c->machine.profile, &c->rig.model, c->rig.types, c->binding.declined};
    double units = 0;
    for (int i = 0; i < trial->n_work; i++) {
        const tk_amount amount = tk_work_amount(&costs, &trial->work[i]);
        units += amount.multiply_adds + amount.values;
    }
    return trial->n_work ? units * 1e-9 / seconds_of(c, trial) : 0;
}

/* A fit only refines which limit each trial meets, so it is tried from both ends: with M = 1 limited by memory, and by
 * arithmetic. */
static double fit_rate(calibrator *c, tk_fit *fit, tk_timed_trial *observations)
{
    tk_trial *matmuls = c->trials[fit->device].matmuls[fit->type];
    for (int h = 0; h < N_HEIGHTS; h++) observe(c, &matmuls[h], h ? 1 : DECODE_WEIGHT, observations, fit);
    const double rate = rate_in(c, &matmuls[N_HEIGHTS - 1]);
    tk_profile *best = &c->result->profile, other = *best;
    best->devices[fit->device].rates[fit->type] = (tk_matmul_rate){rate, 0};
    other.devices[fit->device].rates[fit->type] = (tk_matmul_rate){rate, rate / rate_in(c, &matmuls[0])};
    if (!(fit->terms >> TK_TERM_WEIGHT & 1)) return tk_calibration_fit(&c->rig, fit, best);
    const double error = tk_calibration_fit(&c->rig, fit, best), other_error = tk_calibration_fit(&c->rig, fit, &other);
    if (other_error < 0.9 * error - 1e-6) *best = other; /* on a near tie, the simpler account */
    return fmin(error, other_error);
}

/* What the stream drew, net of the floors. A CPU overlaps reading and arithmetic only in part, so a fit may put all of
 * its time down to arithmetic, and leave the bandwidth unbounded. */
static double streamed_gb_per_s(calibrator *c, int device)
{
    tk_trial *stream = &c->trials[device].stream;
    tk_profile floors = c->result->profile;
    floors.devices[device].gb_per_s = floors.devices[device].rates[c->reference].gmac_per_s = INFINITY;
    const tk_cost cost = tk_trial_cost(stream, &c->rig, &floors);
    const double seconds = seconds_of(c, stream);
    return cost.bytes * 1e-9 / fmax(seconds - cost.seconds, 0.01 * seconds);
}

/* Where padded rows explain the stream's whole time, it shows only the least that the bandwidth can be. */
static bool padding_hides_bandwidth(calibrator *c, int device)
{
    tk_trial *stream = &c->trials[device].stream;
    tk_profile unlimited = c->result->profile;
    unlimited.devices[device].gb_per_s = INFINITY;
    return unlimited.devices[device].m_step > 1 &&
           tk_trial_cost(stream, &c->rig, &unlimited).seconds > NOTABLE_LOSS * seconds_of(c, stream);
}

static double fit_reference(calibrator *c, int device)
{
    device_trials *t = &c->trials[device];
    tk_device_profile *found = &c->result->profile.devices[device];
    found->submit_us = found->op_us = found->reconfigure_us = found->input_ns = found->output_ns = 0;
    if (!found->fixed_shapes)
        found->gb_per_s = fmax(streamed_gb_per_s(c, device), found->m_step > 1 ? found->gb_per_s : 0);
    found->attention_gmac_per_s = rate_in(c, &t->others[ATTENTION]);
    found->row_gvalues_per_s = rate_in(c, &t->others[ROWS]);

    tk_timed_trial observations[N_OTHER_TRIALS + N_HEIGHTS];
    tk_fit fit = {device, c->reference, (1U << TK_TERM_CONVERT_IN) - 1, observations, 0};
    /* A trial cannot tell copying from a matmul's own traffic. Where there is any, it is by far the larger. */
    fit.terms &= found->copy_ns ? ~(1U << TK_TERM_INPUT | 1U << TK_TERM_OUTPUT) : ~(1U << TK_TERM_COPY);
    /* With one operation in each submission, the two floors are one. */
    if (found->matmul_only) fit.terms &= ~(1U << TK_TERM_OP);
    /* Fixed shapes pad the stream until arithmetic limits it, and are too few to tell the other terms apart. */
    if (found->fixed_shapes) fit.terms = 1U << TK_TERM_SUBMIT | 1U << TK_TERM_RECONFIGURE | 1U << TK_TERM_MULTIPLY_ADD;
    observe(c, &t->stream, 4 * DECODE_WEIGHT, observations, &fit);
    for (int i = 0; i < CONVERT_IN; i++) observe(c, &t->others[i], 1, observations, &fit);
    const double error = fit_rate(c, &fit, observations);
    if (!found->fixed_shapes) found->gb_per_s = streamed_gb_per_s(c, device);
    if (padding_hides_bandwidth(c, device))
        found->gb_per_s = fmax(found->gb_per_s, c->machine.profile.devices[device].gb_per_s);
    return error;
}

static void fit_device(calibrator *c, int device)
{
    device_trials *t = &c->trials[device];
    tk_device_profile *found = &c->result->profile.devices[device];
    const tk_device_profile *prior = &c->machine.profile.devices[device];
    tk_timed_trial observations[N_HEIGHTS];
    found->is_estimate = false;
    double squares = fit_reference(c, device);
    int n_fits = 1;
    for (int type = 0; type < TK_TYPE_COUNT; type++) {
        if (type == (int)c->reference) continue;
        tk_fit fit = {device, (tk_type)type, 1U << TK_TERM_MULTIPLY_ADD | 1U << TK_TERM_WEIGHT, observations, 0};
        if (t->matmuls[type][0].n_work) {
            squares += fit_rate(c, &fit, observations);
            n_fits++;
        } else {
            found->rates[type].gmac_per_s *=
                found->rates[c->reference].gmac_per_s / prior->rates[c->reference].gmac_per_s;
        }
    }
    c->result->errors[device] = sqrt(squares / n_fits);

    tk_fit fit = {device, c->reference, 1U << TK_TERM_CONVERT_IN | 1U << TK_TERM_CONVERT_OUT, observations, 0};
    found->convert_in_ns = found->convert_out_ns = 0;
    observe(c, &t->others[CONVERT_IN], 1, observations, &fit);
    observe(c, &t->others[CONVERT_OUT], 1, observations, &fit);
    if (fit.n_observations) tk_calibration_fit(&c->rig, &fit, &c->result->profile);
}

static void fit_converter(calibrator *c)
{
    tk_profile *found = &c->result->profile;
    tk_device_profile *converter = &found->devices[tk_profile_converter(found)];
    double own_s = 0, hosts_s = 0;
    for (int i = 0; i < 2 * c->n_devices; i++) {
        tk_trial *others = c->trials[c->devices[i / 2]].others;
        if (!others[OFFLOADED_IN + i % 2].n_work) continue;
        own_s += seconds_of(c, &others[OFFLOADED_IN + i % 2]) - (converter->submit_us + converter->op_us) * 1e-6;
        hosts_s +=
            seconds_of(c, &others[CONVERT_IN + i % 2]) - (found->devices->submit_us + found->devices->op_us) * 1e-6;
    }
    if (own_s > 0 && hosts_s > 0) converter->convert_slowdown = fmin(fmax(own_s / hosts_s, 1e-3), 1e4);
}

static void fit_sharing(calibrator *c)
{
    tk_profile *found = &c->result->profile;
    double slowdown = 0, alone_gb_per_s = 0, together_gb_per_s = 0;
    for (int i = 0; i < c->n_devices; i++) {
        device_trials *t = &c->trials[c->devices[i]];
        const double gigabytes = tk_trial_cost(&t->others[PART_OF_STREAM], &c->rig, found).bytes * 1e-9;
        slowdown += seconds_of(c, &t->computing_together) / seconds_of(c, &t->matmuls[c->reference][N_HEIGHTS - 1]);
        alone_gb_per_s += gigabytes / seconds_of(c, &t->others[PART_OF_STREAM]);
        together_gb_per_s += gigabytes / seconds_of(c, &t->streaming_together);
    }
    found->sharing_slowdown = fmin(fmax(slowdown / c->n_devices, 1), 100);
    const bool is_limited = together_gb_per_s < NOTABLE_LOSS * alone_gb_per_s / found->sharing_slowdown;
    found->shared_gb_per_s = is_limited ? together_gb_per_s : 0;
}

/* While `trial` runs, or at rest for NULL. */
static tk_status read_watts(calibrator *c, tk_trial *trial, double *watts, tk_error *err)
{
    const double seconds = c->machine.evidence == TK_SIMULATED
                               ? SIMULATED_POWER_S
                               : POWER_SHARE * c->options->budget_s / c->machine.stretch;
    const double joules = tk_rig_joules(&c->rig), start_s = tk_runtime_now_s(c->runtime);
    if (trial)
        TK_TRY(run_trials(c, &trial, 1, seconds, err));
    else
        tk_rig_rest(&c->rig, seconds);
    *watts = (tk_rig_joules(&c->rig) - joules) / (tk_runtime_now_s(c->runtime) - start_s);
    return TK_OK;
}

/* The firmware holds the mean power over its window to the cap, so a rested chip has that window's worth to spare. */
static tk_status measure_power(calibrator *c, tk_error *err)
{
    tk_profile *found = &c->result->profile;
    const tk_energy_meter *meter = &c->rig.meter;
    if (!c->rig.has_meter && !c->machine.actual.devices[0].watts) return TK_OK;
    snprintf(c->result->power_source, sizeof c->result->power_source, "%s",
             c->rig.has_meter ? meter->source : c->result->evidence);
    TK_TRY(read_watts(c, NULL, &found->idle_watts, err));
    for (int i = 0; i < c->n_devices; i++) {
        double watts;
        TK_TRY(read_watts(c, &c->trials[c->devices[i]].matmuls[c->reference][N_HEIGHTS - 1], &watts, err));
        found->devices[c->devices[i]].watts = fmax(watts - found->idle_watts, 0);
    }
    if (meter->cap_watts) {
        found->cap_watts = meter->cap_watts;
        found->turbo_joules = (meter->cap_watts - found->idle_watts) * meter->cap_window_s;
    }
    if (found->cap_watts <= found->idle_watts) found->cap_watts = found->turbo_joules = 0;
    return TK_OK;
}

static tk_status run_rounds(calibrator *c, tk_error *err)
{
    const int most = c->machine.evidence == TK_SIMULATED ? 1 : TK_MOST_ROUNDS;
    for (double round_s = 0; c->result->rounds < most; c->result->rounds++) {
        const double start_s = elapsed_s(c);
        if (c->result->rounds && start_s + round_s > c->options->budget_s) break;
        TK_TRY(run_round(c, err));
        round_s = elapsed_s(c) - start_s;
    }
    return TK_OK;
}

/* Goes on without a device that has failed, unless it is needed or nothing but a CPU would be left to measure. */
static tk_status leave_out(calibrator *c, int device, tk_status status, tk_error *err)
{
    if (status == TK_CANCELLED || device < 0 || c->machine.profile.devices[device].kind == TK_KIND_CPU ||
        c->options->needed >> device & 1 || c->n_devices <= 2)
        return status;
    c->machine.in_use &= ~(1U << device);
    c->result->profile.devices[device].is_estimate = true;
    list_devices(c);
    tk_fail(err, status, "warning: %s; the other devices are measured without it", err->message);
    tk_log_line(&c->options->log, err->message);
    return TK_OK;
}

static tk_status leave_out_unstarted(calibrator *c, tk_status status, tk_error *err)
{
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if ((c->binding.failed & c->result->devices) >> d & 1)
            TK_TRY(leave_out(c, d, tk_fail(err, status, "%s", c->binding.failures[d].message), err));
    return TK_OK;
}

/* Trials of devices together change when one is left out, so all start again. */
static tk_status measure(calibrator *c, tk_error *err)
{
    for (;;) {
        memset(c->trials, 0, sizeof c->trials);
        c->result->rounds = 0;
        c->rig.failed_device = -1;
        tk_status status = plan_trials(c, err);
        if (status == TK_OK) status = measure_power(c, err);
        if (status == TK_OK) status = run_rounds(c, err);
        if (status == TK_OK) return TK_OK;
        TK_TRY(leave_out(c, c->rig.failed_device, status, err));
    }
}

static tk_status calibrate(calibrator *c, tk_error *err)
{
    tk_calibration *result = c->result;
    *result = (tk_calibration){c->machine.profile, .evidence = tk_evidence_name(c->machine.evidence)};
    if (c->machine.evidence == TK_MEASURED)
        snprintf(result->profile.name, sizeof result->profile.name, "this machine, calibrated");
    TK_TRY(choose_subjects(c, err));
    TK_TRY(tk_runtime_open(&c->machine, &c->runtime, err));
    TK_TRY(tk_runtime_bind(c->runtime, &c->machine, c->options->log, c->options->starting, &c->binding, err));
    TK_TRY(leave_out_unstarted(c, TK_BUSY, err));
    TK_TRY(tk_rig_load(&c->rig, &c->binding, c->reference, result->types, err));
    TK_TRY(leave_out_unstarted(c, TK_IO, err));
    TK_TRY(measure(c, err));
    for (int i = 0; i < c->n_devices; i++) fit_device(c, c->devices[i]);
    fit_converter(c);
    if (c->n_devices > 1) fit_sharing(c);
    result->lateness = tk_runtime_lateness(c->runtime);
    result->seconds = elapsed_s(c);
    return TK_OK;
}

tk_status tk_calibrate(const tk_machine *machine, const tk_calibration_options *options, tk_calibration *out,
                       tk_error *err)
{
    calibrator *c = tk_calloc(1, sizeof *c);
    if (!c) return tk_fail_memory(err, "calibrating");
    c->machine = *machine;
    c->options = options;
    c->result = out;
    c->start_ns = tk_now_ns();
    const tk_status status = calibrate(c, err);
    tk_runtime_unbind(&c->binding);
    tk_runtime_release(c->runtime);
    tk_rig_free(&c->rig);
    tk_free(c);
    return status;
}
