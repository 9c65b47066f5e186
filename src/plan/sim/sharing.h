/* Predicts two models' passes on a rested chip: each alone, and one as the other's guest (dispatch.h). */
#ifndef TK_SHARING_H
#define TK_SHARING_H

#include "plan/sim/simulate.h"

typedef struct {
    const tk_costs *costs;
    const tk_plan *plan;
    tk_pass_shape shape;
} tk_planned_pass;

/* Start from {0}. */
typedef struct {
    tk_simulator simulators[TK_MAX_GRAPHS]; /* the first has the graph that last ran alone, or as the host */
} tk_predictor;

void tk_predictor_free(tk_predictor *predictor);

tk_status tk_predict_alone(tk_predictor *predictor, tk_planned_pass pass, double *seconds, tk_error *err);

/* When they end, if they start together. */
typedef struct {
    double guest_s, both_s;
} tk_shared_times;

tk_status tk_predict_shared(tk_predictor *predictor, tk_planned_pass host, tk_planned_pass guest, tk_shared_times *out,
                            tk_error *err);

#endif
