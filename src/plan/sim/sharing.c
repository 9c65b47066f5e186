#include "plan/sim/sharing.h"

void tk_predictor_free(tk_predictor *predictor)
{
    for (int i = 0; i < TK_MAX_GRAPHS; i++) tk_simulator_free(&predictor->simulators[i]);
}

tk_status tk_predict_alone(tk_predictor *predictor, tk_planned_pass pass, double *seconds, tk_error *err)
{
    tk_chip chip = tk_chip_rested(pass.costs->profile);
    TK_TRY(tk_simulate_plan(predictor->simulators, pass.costs, pass.plan, pass.shape, &chip, err));
    *seconds = chip.now_s;
    return TK_OK;
}

tk_status tk_predict_shared(tk_predictor *predictor, tk_planned_pass host, tk_planned_pass guest, tk_shared_times *out,
                            tk_error *err)
{
    tk_simulator *both = &predictor->simulators[0], *builder = &predictor->simulators[1];
    tk_chip chip = tk_chip_rested(host.costs->profile);
    TK_TRY(tk_simulator_build(both, host.costs, host.plan, host.shape, err));
    TK_TRY(tk_simulator_build(builder, guest.costs, guest.plan, guest.shape, err));
    TK_TRY(tk_simulator_start(both, &both->graph, &chip, err));
    const tk_status status = tk_simulate(both, &builder->graph, &chip, err);
    out->guest_s = chip.now_s;
    tk_simulator_finish(both, &chip);
    out->both_s = chip.now_s;
    return status;
}
