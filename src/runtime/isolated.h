/* Calling a driver in a child process, so that a crash or a hang is a result like any other.
 *
 * The child is a fork, so the caller must not have used the driver, and must have no thread that holds a lock which the
 * driver takes. If the child crashes, or is silent for `patience_s` and is killed, the status is TK_IO, the message
 * says which, and `has_died` is set. */
#ifndef TK_ISOLATED_H
#define TK_ISOLATED_H

#include "device/driver.h"

tk_status tk_isolated_find(const tk_driver *driver, bool is_named, double patience_s, tk_driver_found *out,
                           bool *has_died, tk_error *err);

/* For a self-test or a check. Its lines reach start->log once it has ended, also after a crash; lines past 16 KiB in
 * all are left out. Its reports of progress only show that it is alive. */
typedef tk_status tk_driver_test(const tk_driver_start *start, tk_error *err);
tk_status tk_isolated_test(tk_driver_test *test, const tk_driver_start *start, double patience_s, bool *has_died,
                           tk_error *err);

#endif
