/* Tuned plans as files (docs/design/overlap.md): one per model, chip, set of devices and range of prompt lengths. */
#ifndef TK_TUNED_H
#define TK_TUNED_H

#include "file/store/file.h"
#include "plan/strategy/strategy.h"

/* Start from {0}, and free the plan. */
typedef struct {
    tk_plan plan;
    bool saves_energy;
} tk_tuned;

/* A range ends at a power of two, and starts just above half of that. */
int tk_tuned_range_end(int n_tokens);

/* Of what a plan depends on: the model's shapes and types but not its weights, the chip's name, and the devices. */
uint64_t tk_tuned_fingerprint(const tk_planner *planner, const char *chip);

/* The caller frees the path. */
tk_status tk_tuned_path(uint64_t fingerprint, int n_tokens, char **path, tk_error *err);

tk_status tk_tuned_write(const char *path, uint64_t fingerprint, const tk_tuned *tuned, tk_error *err);

/* A plan that is read is safe to run with this planner, if the workspace holds it. A sound one that gives a device what
 * it has declined in this load is TK_STORED_OTHER_FINGERPRINT. Reuses the plan's memory. */
tk_stored tk_tuned_read(const char *path, uint64_t fingerprint, const tk_planner *planner, tk_tuned *out,
                        tk_error *err);

#endif
