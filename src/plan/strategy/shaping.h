/* Latency shaping (HeteroMosaic's algorithm 1): an edit to one stage, from where it fell in a trace. */
#ifndef TK_SHAPING_H
#define TK_SHAPING_H

#include "plan/critical.h"
#include "plan/strategy/strategy.h"

/* Edits `plan`, which has the micro-batches of the graph that `critical` describes. A critical stage's matmuls move
 * towards the split at which its devices finish together, at the speeds that the trace shows. Another stage yields the
 * device on which it competed with the critical path: by its split if it can, else by a bubble. `strength`, up to 1, is
 * how far it goes. Returns whether anything changed. */
bool tk_shape_stage(const tk_planner *planner, const tk_graph *graph, const tk_critical *critical, int node,
                    double strength, tk_plan *plan);

/* Moves up to this share of a matmul between devices, if the second takes it. Returns whether anything changed. */
bool tk_move_share(const tk_costs *costs, int op, int from, int to, double share, tk_placement *placement);

#endif
