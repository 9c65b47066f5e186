/* The energy that a runtime's chip uses: from a sensor when measured, and from the profile when simulated. */
#ifndef TK_ENERGY_H
#define TK_ENERGY_H

#include "base/system/sensors.h"
#include "runtime/runtime.h"

/* Holds nothing that needs releasing. It must not move once it is open. */
typedef struct {
    const char *source; /* "RAPL", "profile"; or NULL */
    const char *lack;   /* why there is no source */
    tk_runtime *runtime;
    tk_energy_meter meter;
} tk_energy;

void tk_energy_open(tk_energy *energy, tk_runtime *runtime);

/* A running count; 0 without a source. */
double tk_energy_joules(tk_energy *energy);

#endif
