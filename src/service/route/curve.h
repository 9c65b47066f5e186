/* The adaptive strategy's model of one back end's latency, in milliseconds. Its terms are the work that a transformer
 * does and no coefficient is negative, so it holds outside the calibrated range and never predicts below zero.
 *
 *     prefill = c0 + c1 p_eff + c2 p_eff (p + p_cache) / 2 + c3 p_cache + c4 [p_cache > 0]
 *     decode  = c5 (g - 1) + c6 (g - 1) (p + g / 2)
 */
#ifndef TK_CURVE_H
#define TK_CURVE_H

#include "plan/cost/least_squares.h"
#include "service/route/calibration/observations.h"

#define TK_CURVE_TERMS 7

typedef struct {
    double coefficients[TK_CURVE_TERMS];
} tk_curve;

typedef struct {
    double first_token_ms, total_ms;
} tk_latency;

tk_latency tk_curve_predict(const tk_curve *curve, tk_shape shape);

/* Any workloads give a curve: a term that they do not show gets 0. */
tk_curve tk_curve_fit(const tk_workload *workloads, size_t count, int backend);

/* A curve that follows the requests served: quickly in its overall pace, and slowly in its shape. */
typedef struct {
    tk_curve calibrated, learnt;
    tk_least_squares anchor, recent;
    double pace;     /* how much slower than `learnt` the back end is now */
    int untried;     /* requests to see before its predictions mean anything */
    int passed_over; /* requests that went elsewhere since it last served one */
} tk_learner;

/* Without a calibration (NULL), it starts from a typical shape, scaled to the first requests that it sees. */
void tk_learner_init(tk_learner *learner, const tk_curve *calibrated);

/* A slowdown is believed less the longer the back end is passed over, so that it is tried again. */
tk_latency tk_learner_predict(const tk_learner *learner, tk_shape shape);

/* The times leave out any wait in a queue. A first_token_ms of 0 is unknown. */
void tk_learner_learn(tk_learner *learner, tk_shape shape, tk_latency seen);
void tk_learner_pass_over(tk_learner *learner);

#endif
