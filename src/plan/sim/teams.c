#include "plan/sim/teams.h"

#include <math.h>

#define SMALLEST_SAVING 0.004 /* a device that saves less is not worth planning for */
/* Q, K and V may each go to the device that suits it, which the serial bound does not allow for. */
#define SERIAL_MARGIN 0.97

enum { BOUND_STEPS = 24 };

/* The bit of a device that is not worth planning for; or 0. */
static unsigned find_idler(const tk_workload *workload, unsigned devices, int home)
{
    for (int d = 0; d < TK_MAX_DEVICES; d++)
        if (d != home && devices >> d & 1 && tk_workload_saving(workload, devices, d, 0) < SMALLEST_SAVING &&
            tk_workload_saving(workload, devices, d, ~(1U << home)) < SMALLEST_SAVING)
            return 1U << d;
    return 0;
}

static void insert(tk_team *teams, int count, tk_team team)
{
    for (; count > 0 && teams[count - 1].overlapped_s > team.overlapped_s; count--) teams[count] = teams[count - 1];
    teams[count] = team;
}

/* Beside the usual home, another is tried if it does this pass's attention and row operations sooner. */
static int add_teams(const tk_planner *planner, const tk_workload *workload, tk_team *teams, int count)
{
    const unsigned devices = planner->devices;
    const int usual = tk_planner_home(planner);
    if (usual < 0) return count;
    const double memory_s = tk_workload_memory_seconds(workload, devices, false),
                 usual_s = tk_workload_serial_seconds(workload, devices, usual, 0);
    for (int home = 0; home < TK_MAX_DEVICES; home++) {
        if (!tk_planner_uses(planner, home) || planner->costs.profile->devices[home].matmul_only) continue;
        const double serial_s = tk_workload_serial_seconds(workload, devices, home, 0);
        if ((home != usual && serial_s >= usual_s) || find_idler(workload, devices, home)) continue;
        const tk_team team = {devices,
                              home,
                              fmax(tk_workload_busy_seconds(workload, devices, BOUND_STEPS),
                                   tk_workload_memory_seconds(workload, devices, true)),
                              fmax(SERIAL_MARGIN * serial_s, memory_s),
                              SERIAL_MARGIN * tk_workload_serial_seconds(workload, devices, home, 0.5),
                              SERIAL_MARGIN * tk_workload_serial_seconds(workload, devices, home, 1)};
        insert(teams, count++, team);
    }
    return count;
}

static void measure(const tk_planner *planner, tk_pass_shape shape, tk_workload *workload)
{
    const tk_span span = {
        .depth = shape.depth, .length = shape.n_tokens, .n_outputs = shape.n_outputs, .mean_keys = shape.mean_keys};
    const tk_micro_batch pass = {&span, 1, .n_rows = span.length, .n_outputs = span.n_outputs};
    tk_workload_measure(&planner->costs, &pass, workload);
}

unsigned tk_useful_devices(const tk_planner *planner, tk_pass_shape shape)
{
    tk_workload workload;
    measure(planner, shape, &workload);
    unsigned devices = planner->devices;
    for (unsigned idler; (idler = find_idler(&workload, devices, tk_planner_home(planner)));) devices &= ~idler;
    return devices;
}

int tk_list_teams(const tk_planner *planner, tk_pass_shape shape, tk_team teams[TK_MAX_TEAMS])
{
    tk_workload workload;
    measure(planner, shape, &workload);
    tk_planner some = *planner;
    int count = 0;
    for (some.devices = 1; some.devices <= planner->devices; some.devices++)
        if (!(some.devices & ~planner->devices) && some.devices & (some.devices - 1))
            count = add_teams(&some, &workload, teams, count);
    return count;
}
