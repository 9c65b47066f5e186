/* This machine's profiles under TROIKA_HOME: one for each CPU model, table of kernels and list of devices. */
#ifndef TK_CALIBRATION_STORE_H
#define TK_CALIBRATION_STORE_H

#include "runtime/machine.h"

/* Each takes a machine that has been described, and but for saving, one of real devices. The caller frees *path. */
tk_status tk_calibration_path(const tk_machine *machine, char **path, tk_error *err);
tk_status tk_calibration_save(const tk_machine *machine, const tk_profile *profile, const char *path, tk_error *err);

/* Puts the stored profile in place of the machine's estimate, if there is one. A bad or stale one is named to `log`,
 * and ignored. */
bool tk_calibration_load(tk_machine *machine, const tk_log *log);

/* The same, but where there is none and a device is not a CPU, a quick calibration is made and stored. The other
 * arguments are as in tk_calibration_options. */
void tk_calibration_ensure(tk_machine *machine, tk_log log, tk_progress progress, tk_progress starting);

#endif
