/* The accelerators that this build can drive. */
#ifndef TK_DRIVERS_H
#define TK_DRIVERS_H

#include "device/driver.h"

extern const tk_driver *const tk_drivers[]; /* ends with NULL */

typedef struct {
    const tk_driver *driver; /* NULL if there is none to use */
    tk_driver_found found;

    /* If there is none. */
    bool is_present; /* some such hardware is there all the same */
    tk_error why;
} tk_accelerator;

/* The first of its kind that a driver finds. Loading a driver can take a tenth of a second, so a process looks once.
 * Thread-safe. */
const tk_accelerator *tk_accelerator_find(tk_device_kind kind, bool is_named);

/* Keeps this process from calling a driver that has crashed or hung in another. It comes before any search. */
void tk_driver_rule_out(const tk_driver *driver);

#endif
