/* A chip's devices, played by this machine's CPU. The arithmetic is real, and each submission ends when the chip's
 * profile says that it would, with time stretched so that the host keeps up.
 *
 * TROIKA_EMULATE_FAULT=DEVICE:error:N or DEVICE:hang:N makes that device's Nth submission fail so. */
#ifndef TK_EMULATED_H
#define TK_EMULATED_H

#include "device/device.h"
#include "plan/cost/chip.h"

typedef struct tk_emulator tk_emulator;

/* The profile outlives the emulator, and the emulator its devices. */
tk_status tk_emulator_create(const tk_profile *profile, double stretch, tk_emulator **out, tk_error *err);
void tk_emulator_destroy(tk_emulator *emulator);

tk_status tk_emulated_create(tk_emulator *emulator, int index, const tk_cores *cores, const tk_kernels *kernels,
                             tk_device **out, tk_error *err);

/* The chip as of now. */
tk_chip tk_emulator_chip(tk_emulator *emulator);

/* How much longer the submissions have taken than the profile says, as a share of their time. */
double tk_emulator_lateness(tk_emulator *emulator);

/* A stretch at which threads of this speed, one set for each device, finish well ahead of the devices. */
double tk_emulator_stretch_for(const tk_profile *profile, unsigned devices, const tk_device_profile *host);

#endif
