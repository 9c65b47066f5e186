/* A made-up model on a machine's devices, and the timing of trials on it. */
#ifndef TK_CALIBRATION_RIG_H
#define TK_CALIBRATION_RIG_H

#include "base/system/sensors.h"
#include "runtime/runtime.h"

enum {
    TK_RIG_WIDTH = 2048,    /* K and N of every matrix; a trial may take a part */
    TK_RIG_NARROW_K = 1536, /* but for one matrix, which a device with fixed shapes needs in order to switch */
    TK_RIG_ROWS = 512,      /* for each device */
    TK_RIG_POSITIONS = 1024,
    TK_RIG_MATRICES_OF_TYPE = 2,
    TK_RIG_ROW_OPS = 5,
    TK_RIG_MOST_STREAMED = 128,
    TK_RIG_MOST_MATRICES = TK_RIG_MOST_STREAMED + TK_TYPE_COUNT * TK_RIG_MATRICES_OF_TYPE + 1,
    TK_MOST_ROUNDS = 40,
};

/* Work for one device. Its pieces point to its batch, so it must not move. */
typedef struct {
    int device;
    tk_span span;
    tk_micro_batch batch;
    tk_work work[TK_RIG_MOST_STREAMED];
    int n_work, in_submission; /* the second divides the first */

    double samples_s[TK_MOST_ROUNDS];
    int n_samples;
} tk_trial;

/* Start from {0}. It must not move. The operations are `n_streamed` matmuls of the reference type, which together are
 * far larger than the caches; a few matmuls of each type; the narrow one; the row operations; and an attention. */
typedef struct {
    tk_binding *binding;
    const tk_machine *machine;
    tk_model model;
    tk_op ops[TK_RIG_MOST_MATRICES + TK_RIG_ROW_OPS + 1];
    tk_matrix matrices[TK_RIG_MOST_MATRICES];
    tk_type types[TK_RIG_MOST_MATRICES];
    tk_layer layer;
    float gains[TK_RIG_WIDTH];
    int n_streamed, first_op_of[TK_TYPE_COUNT], narrow_op, first_row_op, attention_op;

    int32_t tokens[TK_RIG_ROWS];
    uint8_t *kv, *pages[TK_RIG_POSITIONS / TK_PAGE_TOKENS];

    tk_energy_meter meter;
    bool has_meter;
    int failed_device; /* set when a run fails through a device */
} tk_rig;

/* Loads the binding, which says which accelerators failed. `types` has a bit for each, the reference among them. The
 * binding is to be unbound before the rig is freed, after a failure too. */
tk_status tk_rig_load(tk_rig *rig, tk_binding *binding, tk_type reference, unsigned types, tk_error *err);
void tk_rig_free(tk_rig *rig);

/* Starts a trial of `rows` tokens that follow `depth` others. It is one submission if the device takes that. */
void tk_trial_begin(tk_trial *trial, const tk_rig *rig, int device, int rows, int depth);
tk_work *tk_trial_add(tk_trial *trial, const tk_rig *rig, int op);

/* What a profile says of it. */
tk_cost tk_trial_cost(const tk_trial *trial, const tk_rig *rig, const tk_profile *profile);

/* Runs trials on different devices at once, again and again until each has ended once and `least_s` have passed, and
 * adds a sample to each. Times are on the chip's clock. */
tk_status tk_rig_run(tk_rig *rig, tk_trial *const *trials, int n_trials, double least_s, tk_error *err);

void tk_rig_rest(tk_rig *rig, double seconds);

/* A running count; always 0 without a sensor. */
double tk_rig_joules(tk_rig *rig);

#endif
