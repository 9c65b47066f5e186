/* What troika finds on this machine, for `doctor` to print and `report` to carry. */
#ifndef TK_CHECKUP_H
#define TK_CHECKUP_H

#include <jansson.h>

#include "engine/engine.h"
#include "service/backend/rkllm/checks.h"

/* Each depth includes those before it. */
typedef enum { TK_CHECKUP_LOOK, TK_CHECKUP_SELF_TEST, TK_CHECKUP_CHECKS } tk_checkup_depth;

/* A list of findings, each {"topic", "state", "detail"} and perhaps "fix", a command. The state is "ok", "absent",
 * "advice" or "problem". A driver's finding also has "driver" and perhaps "caveat". If it was found, a finding
 * "self-test" with its "lines" may follow, and then a finding "check" with its "name" for each of the driver's checks.
 * Of the options it reads threads, devices and memory. NULL without memory.
 *
 * Drivers are called in forked processes, so this comes before any other use of them. One that crashes or hangs while
 * it is found or in its self-test is then ruled out for this process. */
json_t *tk_checkup(const tk_engine_options *options, tk_rkllm_subject rkllm, tk_checkup_depth depth);

/* Reads the value of --rkllm, FILE[,KEY=VALUE]..., into `out`, which it leaves empty for NULL. */
tk_status tk_checkup_read_rkllm(const char *value, tk_backend_specs *out, tk_error *err);

#endif
