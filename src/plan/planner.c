#include "plan/planner.h"

int tk_planner_home(const tk_planner *planner)
{
    if (planner->home & planner->devices) return __builtin_ctz(planner->home);
    const tk_device_profile *devices = planner->costs.profile->devices;
    int home = -1;
    for (int d = 0; d < planner->costs.profile->n_devices; d++) {
        if (!tk_planner_uses(planner, d) || devices[d].matmul_only || devices[d].converts_only) continue;
        if (home < 0 || devices[d].attention_gmac_per_s > devices[home].attention_gmac_per_s) home = d;
    }
    return home;
}

int tk_planner_accelerator(const tk_planner *planner)
{
    for (int d = 0; d < planner->costs.profile->n_devices; d++)
        if (tk_planner_uses(planner, d) && planner->costs.profile->devices[d].matmul_only) return d;
    return -1;
}

int tk_planner_converter(const tk_planner *planner)
{
    const int accelerator = tk_planner_accelerator(planner);
    if (planner->has_lost_converter || accelerator < 0) return 0;
    const tk_device_profile *served = &planner->costs.profile->devices[accelerator];
    return served->convert_in_ns || served->convert_out_ns ? tk_profile_converter(planner->costs.profile) : 0;
}
