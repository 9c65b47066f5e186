/* What must hold of every graph that has been simulated, whatever its plan and profile. */
#ifndef TK_GRAPH_CHECK_H
#define TK_GRAPH_CHECK_H

#include "plan/graph.h"

/* The first rule that it breaks; or NULL. */
const char *graph_fault(const tk_graph *graph);

#endif
