#include "plan/strategy/balance.h"

#include <math.h>

#include "plan/cost/chip.h"

/* A device that would do less than this is left out. */
#define SMALLEST_SHARE 0.02

enum { SAMPLED_LAYERS = 6 }; /* enough for the patterns of types and windows in which layers differ */

tk_load tk_layer_load(const tk_planner *planner, int rows, int depth, int mean_keys)
{
    const tk_costs *costs = &planner->costs;
    const int n_layers = TK_MIN(costs->model->n_layers, SAMPLED_LAYERS);
    const tk_span span = {.depth = depth, .length = rows, .n_outputs = rows, .mean_keys = mean_keys};
    const tk_micro_batch batch = {.spans = &span, .n_spans = 1, .n_rows = rows, .n_outputs = rows};
    tk_load load = {0};
    for (int d = 0; d < costs->profile->n_devices; d++) {
        if (!(planner->devices >> d & 1)) continue;
        const tk_device_profile *device = &costs->profile->devices[d];
        int configuration = 0;
        for (int i = 0; i < costs->model->n_ops; i++) {
            const tk_op *op = &costs->model->ops[i];
            if (op->layer >= n_layers || op->out == TK_SLOT_LOGITS) break;
            const tk_work work = tk_whole_work(costs->model, &batch, i);
            if (!tk_op_multiplies(op)) {
                if (!device->matmul_only) load.others_s[d] += tk_work_cost(costs, d, &work).seconds / n_layers;
                continue;
            }
            /* One that the device declines goes to device 0, and is priced there. */
            const int taker = tk_device_takes(costs, d, op) ? d : 0;
            const tk_cost cost = device->matmul_only ? tk_submission_cost(costs, taker, &work, 1, &configuration)
                                                     : tk_work_cost(costs, taker, &work);
            load.matmuls_s[d] += cost.seconds / n_layers;
            load.conversions_s[d] += tk_conversion_seconds(costs, d, &work) / n_layers;
        }
    }
    return load;
}

tk_load tk_paced_load(const tk_planner *planner, tk_load load, int count, double *elapsed_s)
{
    const tk_profile *profile = planner->costs.profile;
    const int home = tk_planner_home(planner);
    double speed = 0;
    for (int d = 0; d < profile->n_devices; d++)
        if (planner->devices >> d & 1) speed += 1 / load.matmuls_s[d];
    const double seconds =
        count * planner->costs.model->n_layers * (1 + load.others_s[home] / load.matmuls_s[home]) / speed;
    const double in_turbo = fmin(fmax((tk_chip_turbo_s(profile, planner->devices) - *elapsed_s) / seconds, 0), 1);
    *elapsed_s += seconds;
    for (int d = 0; d < profile->n_devices; d++) {
        const double pace = in_turbo * tk_chip_speed(profile, planner->devices, false, d) +
                            (1 - in_turbo) * tk_chip_speed(profile, planner->devices, true, d);
        load.matmuls_s[d] /= pace;
        load.others_s[d] /= pace;
    }
    return load;
}

/* All devices finish at once. Device d does a share in own_s[d] times that share; the home device also spends fixed_s,
 * and for_others_s[d] times each other device's share. With T the common time, each other share is T / own_s[d]. */
static void solve(const tk_planner *planner, const double own_s[], const double for_others_s[], double fixed_s,
                  double bias, double shares[])
{
    const int home = tk_planner_home(planner), n = planner->costs.profile->n_devices;
    for (unsigned devices = planner->devices;;) {
        double others_speed = 0, homes_part = 0;
        for (int d = 0; d < n; d++) {
            if (d == home || !(devices >> d & 1)) continue;
            others_speed += 1 / own_s[d];
            homes_part += for_others_s[d] / own_s[d];
        }
        const double together_s = (own_s[home] + fixed_s) / (1 - homes_part + others_speed * own_s[home]);
        double own = others_speed ? bias * (1 - together_s * others_speed) : 1;
        if (homes_part >= 1 && others_speed) own = 0;
        own = own < SMALLEST_SHARE ? 0 : fmin(own, 1);

        int smallest = home;
        for (int d = 0; d < TK_MAX_DEVICES; d++) {
            shares[d] = d == home ? own : devices >> d & 1 ? (1 - own) / own_s[d] / others_speed : 0;
            if (d != home && devices >> d & 1 && shares[d] < SMALLEST_SHARE) smallest = d;
        }
        if (smallest == home) return;
        devices &= ~(1U << smallest);
    }
}

static double homes_conversions_s(const tk_planner *planner, const tk_load *load, int device)
{
    return tk_planner_home(planner) == 0 ? load->conversions_s[device] : 0;
}

void tk_balance_splits(const tk_planner *planner, tk_load load, double bias, double shares[TK_MAX_DEVICES])
{
    double for_others_s[TK_MAX_DEVICES];
    for (int d = 0; d < TK_MAX_DEVICES; d++) for_others_s[d] = homes_conversions_s(planner, &load, d);
    solve(planner, load.matmuls_s, for_others_s, load.others_s[tk_planner_home(planner)], bias, shares);
}

void tk_balance_tracks(const tk_planner *planner, tk_load load, double bias, double shares[TK_MAX_DEVICES])
{
    double own_s[TK_MAX_DEVICES], for_others_s[TK_MAX_DEVICES];
    for (int d = 0; d < TK_MAX_DEVICES; d++) {
        own_s[d] = load.matmuls_s[d] + load.others_s[d];
        for_others_s[d] =
            homes_conversions_s(planner, &load, d) + (load.others_s[d] ? 0 : load.others_s[tk_planner_home(planner)]);
    }
    solve(planner, own_s, for_others_s, 0, bias, shares);
}
