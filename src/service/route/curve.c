#include "service/route/curve.h"

#include <math.h>

enum { PREFILL_TERMS = 5, TRIAL_REQUESTS = 2, DOUBT_HALF_LIFE = 32, MAX_PASSED_OVER = 30 * DOUBT_HALF_LIFE };

#define PACE_STEP 0.3     /* a slowdown is nine tenths learnt after 7 requests */
#define FADING 0.98       /* the shape remembers about 50 */
#define ANCHOR_WEIGHT 0.2 /* of each made-up request that holds the shape where traffic shows nothing */
#define FIRST_WEIGHT 1.0  /* more for each, which fades: together they are worth about a short calibration */
#define JITTER 0.04       /* a change of pace below this is left to the shape's longer memory */
#define LEAST_MS 1e-3

typedef enum { PREFILL = 1, DECODE = 2, BOTH = PREFILL | DECODE } phases;

static void terms_of(tk_shape shape, phases wanted, double terms[TK_CURVE_TERMS])
{
    const double prompt = shape.prompt, cached = shape.cached, steps = shape.output > 1 ? shape.output - 1 : 0;
    const double prefill = wanted & PREFILL ? 1 : 0, decode = wanted & DECODE ? 1 : 0;
    terms[0] = prefill;
    terms[1] = prefill * (prompt - cached);
    terms[2] = terms[1] * (prompt + cached) / 2;
    terms[3] = prefill * cached;
    terms[4] = prefill * (cached > 0);
    terms[5] = decode * steps;
    terms[6] = terms[5] * (prompt + shape.output / 2.0);
}

tk_latency tk_curve_predict(const tk_curve *curve, tk_shape shape)
{
    double terms[TK_CURVE_TERMS];
    terms_of(shape, BOTH, terms);
    tk_latency sum = {0};
    for (int j = 0; j < TK_CURVE_TERMS; j++) {
        sum.total_ms += curve->coefficients[j] * terms[j];
        if (j < PREFILL_TERMS) sum.first_token_ms = sum.total_ms;
    }
    return sum;
}

/* `spread_ms` is proportional to the error that such a time is expected to have. */
static void add_time(tk_least_squares *fit, tk_shape shape, phases timed, double time_ms, double spread_ms,
                     double weight)
{
    double terms[TK_CURVE_TERMS];
    terms_of(shape, timed, terms);
    spread_ms = fmax(spread_ms, LEAST_MS);
    tk_least_squares_add(fit, terms, time_ms, weight / (spread_ms * spread_ms));
}

/* Timing errors grow with the time. The floor keeps the shortest requests, where a wrong choice costs least, from
 * bending the whole curve. */
static double spread_of(double time_ms, double typical_ms)
{
    return time_ms + typical_ms / 4;
}

tk_curve tk_curve_fit(const tk_workload *workloads, size_t count, int backend)
{
    double mean_ms = 0;
    for (size_t i = 0, n = 0; i < count; i++)
        if (workloads[i].on[backend].count) mean_ms += (workloads[i].on[backend].mean_ms - mean_ms) / (double)++n;

    tk_least_squares fit = {.n_terms = TK_CURVE_TERMS};
    for (size_t i = 0; i < count; i++) {
        const tk_timings *timings = &workloads[i].on[backend];
        add_time(&fit, workloads[i].shape, BOTH, timings->mean_ms, spread_of(timings->mean_ms, mean_ms),
                 timings->count);
    }
    tk_curve curve;
    tk_least_squares_solve_non_negative(&fit, curve.coefficients);
    return curve;
}

static void add_request(tk_least_squares *fit, tk_shape shape, tk_latency time, double weight)
{
    const double decode_ms = time.total_ms - time.first_token_ms;
    if (time.first_token_ms > 0) {
        add_time(fit, shape, PREFILL, time.first_token_ms, spread_of(time.first_token_ms, time.total_ms), weight);
        add_time(fit, shape, DECODE, decode_ms, spread_of(decode_ms, time.total_ms), weight);
    } else {
        add_time(fit, shape, BOTH, time.total_ms, spread_of(time.total_ms, time.total_ms), weight);
    }
}

static void start_from(tk_learner *learner, const tk_curve *curve, double first_weight)
{
    static const tk_shape shapes[] = {{32, 8, 0},    {256, 256, 0},   {512, 16, 0},    {2048, 64, 0},
                                      {256, 8, 224}, {1024, 64, 512}, {2048, 16, 1984}};
    learner->calibrated = learner->learnt = *curve;
    learner->anchor = learner->recent = (tk_least_squares){.n_terms = TK_CURVE_TERMS};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        add_request(&learner->anchor, shapes[i], tk_curve_predict(curve, shapes[i]), ANCHOR_WEIGHT);
        add_request(&learner->recent, shapes[i], tk_curve_predict(curve, shapes[i]), first_weight);
    }
}

/* Of the order of a 1.5B model on a small board. */
static const tk_curve typical = {{20, 10, 1e-3, 0, 0, 60, 1e-2}};

void tk_learner_init(tk_learner *learner, const tk_curve *calibrated)
{
    *learner = (tk_learner){.pace = 1, .untried = calibrated ? 0 : TRIAL_REQUESTS};
    start_from(learner, calibrated ? calibrated : &typical, calibrated ? FIRST_WEIGHT : 0);
}

/* Each trial replaces the one before, whose time may have included loading the model. */
static void take_trial(tk_learner *learner, tk_shape shape, tk_latency seen)
{
    const tk_latency guess = tk_curve_predict(&typical, shape);
    double prefill_scale = seen.total_ms / guess.total_ms, decode_scale = prefill_scale;
    if (seen.first_token_ms > 0 && shape.output > 1) {
        prefill_scale = seen.first_token_ms / guess.first_token_ms;
        decode_scale = (seen.total_ms - seen.first_token_ms) / (guess.total_ms - guess.first_token_ms);
    }
    tk_curve scaled = typical;
    for (int j = 0; j < TK_CURVE_TERMS; j++) scaled.coefficients[j] *= j < PREFILL_TERMS ? prefill_scale : decode_scale;
    start_from(learner, &scaled, 0);
    learner->untried--;
}

static double freshness(const tk_learner *learner)
{
    return exp2(-(double)learner->passed_over / DOUBT_HALF_LIFE);
}

/* The pace follows a few requests, and so carries their noise. What might be only that is not believed. */
static double steady_pace(const tk_learner *learner)
{
    const double change = log(learner->pace);
    return fabs(change) <= JITTER ? 1 : exp(change - JITTER * JITTER / change);
}

static double believed_ms(double learnt_ms, double calibrated_ms, double fresh)
{
    return learnt_ms <= calibrated_ms ? learnt_ms : calibrated_ms + fresh * (learnt_ms - calibrated_ms);
}

tk_latency tk_learner_predict(const tk_learner *learner, tk_shape shape)
{
    const tk_latency learnt = tk_curve_predict(&learner->learnt, shape);
    const tk_latency calibrated = tk_curve_predict(&learner->calibrated, shape);
    const double fresh = freshness(learner), pace = steady_pace(learner);
    return (tk_latency){believed_ms(pace * learnt.first_token_ms, calibrated.first_token_ms, fresh),
                        believed_ms(pace * learnt.total_ms, calibrated.total_ms, fresh)};
}

void tk_learner_learn(tk_learner *learner, tk_shape shape, tk_latency seen)
{
    seen.total_ms = fmax(seen.total_ms, LEAST_MS);
    seen.first_token_ms = fmin(seen.first_token_ms, seen.total_ms);
    if (learner->untried > 0) take_trial(learner, shape, seen);

    /* The staler the pace, the more the new request counts. */
    const double step = 1 - (1 - PACE_STEP) * freshness(learner);
    const double pace = seen.total_ms / fmax(tk_curve_predict(&learner->learnt, shape).total_ms, LEAST_MS);
    learner->pace *= pow(pace / learner->pace, step);
    learner->passed_over = 0;

    tk_least_squares_reweigh(&learner->recent, FADING);
    const double steady = steady_pace(learner);
    add_request(&learner->recent, shape, (tk_latency){seen.first_token_ms / steady, seen.total_ms / steady}, 1);
    tk_least_squares all = learner->anchor;
    tk_least_squares_merge(&all, &learner->recent);
    tk_least_squares_solve_non_negative(&all, learner->learnt.coefficients);
}

void tk_learner_pass_over(tk_learner *learner)
{
    learner->passed_over += learner->passed_over < MAX_PASSED_OVER;
}
