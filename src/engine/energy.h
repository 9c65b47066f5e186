/* The energy that an engine's chip uses: from a sensor when measured, and from the profile when simulated. */
#ifndef TK_ENERGY_H
#define TK_ENERGY_H

#include "base/system/sensors.h"
#include "engine/engine.h"

/* Holds nothing that needs releasing. It must not move once it is open. */
typedef struct {
    const char *source; /* "RAPL", "profile"; or NULL */
    const char *lack;   /* why there is no source */
    tk_energy_meter meter;
} tk_energy;

void tk_energy_open(tk_energy *energy, const tk_engine *engine);

/* A running count; 0 without a source. */
double tk_energy_joules(tk_energy *energy, const tk_engine *engine);

#endif
