#include "plan/planner.h"

int tk_planner_home(const tk_planner *planner)
{
    int home = -1;
    for (int d = 0; d < planner->costs.profile->n_devices; d++) {
        const tk_device_profile *device = &planner->costs.profile->devices[d];
        if (tk_planner_uses(planner, d) && !device->matmul_only && (home < 0 || device->kind == TK_KIND_GPU)) home = d;
    }
    return home;
}

int tk_planner_accelerator(const tk_planner *planner)
{
    for (int d = 0; d < planner->costs.profile->n_devices; d++)
        if (tk_planner_uses(planner, d) && planner->costs.profile->devices[d].matmul_only) return d;
    return -1;
}
