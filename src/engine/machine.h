/* The devices that graphs run on, and their clock: this machine's own, an emulated chip's, or a simulated chip's. */
#ifndef TK_MACHINE_H
#define TK_MACHINE_H

#include "device/emulated/emulated.h"
#include "engine/engine.h"
#include "exec/executor.h"
#include "sim/simulate.h"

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
    tk_device *devices[TK_MAX_DEVICES];
    tk_emulator *emulator;
    tk_host *host;
    tk_executor *executor;

    /* If simulated. */
    tk_chip chip;
    tk_simulator simulator;
} tk_machine;

/* Settles which devices there are and which are in use, starting nothing. Of the options it reads threads, devices,
 * emulate, simulate and stretch. TK_INVALID is wrong usage. */
tk_status tk_machine_describe(tk_machine *machine, const tk_engine_options *options, tk_error *err);

/* Then starts them. The machine is to be closed after a failure too. */
tk_status tk_machine_open(tk_machine *machine, tk_error *err);
void tk_machine_close(tk_machine *machine);

/* Once for each opening. `fine_times` is tk_executor_create()'s. */
tk_host_size tk_machine_memory_needed(const tk_machine *machine, const tk_setup *setup);
tk_status tk_machine_load(tk_machine *machine, const tk_setup *setup, bool fine_times, const tk_progress *progress,
                          tk_error *err);

/* As tk_executor_run(). Afterwards each task has its times, in the chip's seconds. */
tk_status tk_machine_run(tk_machine *machine, tk_graph *graph, const atomic_bool *cancel, int *failed, tk_error *err);

/* The chip's clock. Thread-safe unless simulated. */
double tk_machine_now_s(const tk_machine *machine);

#endif
