/* The result of `troika roofline MODEL`, for other commands to carry. */
#ifndef TK_CLI_ROOFLINE_H
#define TK_CLI_ROOFLINE_H

#include <jansson.h>

#include "plan/strategy/strategy.h"

/* For a pass of n_tokens after `depth` others. NULL without memory. */
json_t *tk_roofline_describe(const tk_planner *planner, int n_tokens, int depth);

#endif
