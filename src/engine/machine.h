/* The devices that graphs run on, and their clock: this machine's own, an emulated chip's, or a simulated chip's. */
#ifndef TK_MACHINE_H
#define TK_MACHINE_H

#include "base/system/frequency.h"
#include "device/emulated/emulated.h"
#include "engine/engine.h"
#include "plan/sim/simulate.h"
#include "runtime/drivers.h"
#include "runtime/executor.h"

typedef enum { TK_MEASURED, TK_EMULATED, TK_SIMULATED } tk_evidence;

const char *tk_evidence_name(tk_evidence evidence);

/* Start from {0}. It must not move once it is open. */
typedef struct {
    tk_evidence evidence;
    tk_profile profile; /* what planning believes: the chip's own, a calibrated one, or an estimate */
    tk_profile actual;  /* how an emulated or simulated chip behaves */
    unsigned in_use;    /* a bit for each of the profile's devices that the user allows */
    char descriptions[TK_MAX_DEVICES][160];
    double stretch;

    /* Unless simulated. */
    const tk_kernels *kernels;
    tk_cores all_cores, cores[TK_MAX_DEVICES];
    tk_device *devices[TK_MAX_DEVICES]; /* NULL for one that failed to start */
    tk_emulator *emulator;
    tk_host *host;
    tk_executor *executor;

    /* If measured. */
    const tk_driver *drivers[TK_MAX_DEVICES]; /* NULL for a CPU */
    bool are_named;                           /* by --devices */
    const tk_error *absences[TK_KIND_COUNT];  /* why there is no device of a kind that was looked for; or NULL */
    unsigned notable_absences;                /* a bit for each kind that was asked for, or is there but unusable */
    unsigned failed;                          /* a bit for each accelerator that did not start */
    tk_error failures[TK_MAX_DEVICES];
    uint8_t *declined; /* as in tk_costs, once loaded */

    /* If simulated. */
    tk_chip chip;
    tk_simulator simulator;
} tk_machine;

/* Settles which devices there are and which are in use, starting nothing. Of the options it reads threads, devices,
 * policy, emulate, simulate and stretch. TK_INVALID is wrong usage. */
tk_status tk_machine_describe(tk_machine *machine, const tk_engine_options *options, tk_error *err);

/* Then starts them, with the options' log and progress. The machine is to be closed after a failure too. An accelerator
 * that fails here or in loading is only marked as `failed`. */
tk_status tk_machine_open(tk_machine *machine, const tk_engine_options *options, tk_error *err);
void tk_machine_close(tk_machine *machine);

tk_host_size tk_machine_memory_needed(const tk_machine *machine, const tk_setup *setup);

/* Once for each opening, in this order. The grant offers memory for the devices' own copies of weights, and returns how
 * much they take. `fine_times` is tk_executor_create()'s. */
size_t tk_machine_grant(tk_machine *machine, const tk_setup *setup, size_t spare_bytes);
tk_status tk_machine_load(tk_machine *machine, const tk_setup *setup, bool fine_times, const tk_progress *progress,
                          tk_error *err);

/* As tk_executor_run(). Afterwards each task has its times, in the chip's seconds. */
tk_status tk_machine_run(tk_machine *machine, tk_graph *graph, const atomic_bool *cancel, int *failed, tk_error *err);

/* The sensor of a real device's frequency; zero for none. */
tk_frequency_sensor tk_machine_clock_sensor(const tk_machine *machine, int device);

/* The chip's clock. Thread-safe unless simulated. */
double tk_machine_now_s(const tk_machine *machine);

#endif
