/* A team is some of the devices in use, and the one among them that is home. `auto` plans for each team as if there
 * were no other devices, and takes the fastest plan. So a device that is added can only add plans to choose from. */
#ifndef TK_TEAMS_H
#define TK_TEAMS_H

#include "plan/cost/workload.h"
#include "plan/planner.h"

enum { TK_MAX_TEAMS = TK_MAX_DEVICES << (TK_MAX_DEVICES - 1) };

typedef struct {
    unsigned devices;
    int home;

    /* Times that no plan can beat: an overlap, a serial plan, and one that leaves an accelerator half or all of each
     * matmul. */
    double overlapped_s, serial_s, half_kept_s, all_kept_s;
} tk_team;

/* The teams of several devices that are worth planning for, the most promising first. Whether a team is listed does not
 * depend on the devices outside it. Returns how many there are. */
int tk_list_teams(const tk_planner *planner, tk_pass_shape shape, tk_team teams[TK_MAX_TEAMS]);

/* The devices in use, but for those that would save this pass next to nothing. */
unsigned tk_useful_devices(const tk_planner *planner, tk_pass_shape shape);

#endif
