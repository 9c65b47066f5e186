/* A description of the devices that a model may use: this machine's own, an emulated chip's or a simulated chip's. It
 * is a plain value, and making it starts nothing. */
#ifndef TK_MACHINE_H
#define TK_MACHINE_H

#include "base/system/frequency.h"
#include "runtime/drivers.h"

typedef enum { TK_MEASURED, TK_EMULATED, TK_SIMULATED } tk_evidence;

const char *tk_evidence_name(tk_evidence evidence);

/* As the program's options of these names. */
typedef struct {
    const char *devices, *policy, *emulate, *simulate;
    double stretch;
} tk_machine_options;

typedef struct tk_machine {
    tk_evidence evidence;
    tk_profile profile; /* what planning believes: the chip's own, a calibrated one, or an estimate */
    tk_profile actual;  /* how an emulated or simulated chip behaves */
    unsigned in_use;    /* a bit for each of the profile's devices that the user allows */
    char descriptions[TK_MAX_DEVICES][160];
    double stretch; /* how many real seconds one of the chip's lasts */

    /* Of the host, unless the chip is simulated. */
    const tk_kernels *kernels;
    tk_cores all_cores, cores[TK_MAX_DEVICES];

    /* Of real accelerators. */
    const tk_driver *drivers[TK_MAX_DEVICES]; /* NULL for a CPU */
    bool are_named;                           /* by --devices */
    const tk_error *absences[TK_KIND_COUNT];  /* why there is no device of a kind that was looked for; or NULL */
    unsigned notable_absences;                /* a bit for each kind that was asked for, or is there but unusable */
} tk_machine;

/* `cores` are those to compute on. TK_INVALID is wrong usage. */
tk_status tk_machine_describe(const tk_machine_options *options, const tk_cores *cores, tk_machine *out, tk_error *err);

/* The sensor of a real device's frequency; zero for none. */
tk_frequency_sensor tk_machine_clock_sensor(const tk_machine *machine, int device);

#endif
