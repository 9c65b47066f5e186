/* What troika finds on this machine, for `doctor` to print and `report` to carry. */
#ifndef TK_CHECKUP_H
#define TK_CHECKUP_H

#include <jansson.h>

#include "engine/engine.h"

/* A list of findings, each {"topic", "state", "detail"} and perhaps "fix", a command. The state is "ok", "absent",
 * "advice" or "problem". A driver's finding also has "driver" and perhaps "caveat"; with `self_test`, one that was
 * found is followed by a finding "self-test" with its "lines". Of the options it reads threads and devices. NULL
 * without memory. */
json_t *tk_checkup(const tk_engine_options *options, bool self_test);

#endif
