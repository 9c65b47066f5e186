/* A kind of accelerator: how to find one in this machine, and how to start it. runtime/drivers.c lists them. */
#ifndef TK_DRIVER_H
#define TK_DRIVER_H

#include "base/log.h"
#include "device/device.h"

typedef struct {
    /* What it takes, and a cautious guess at its speed, until it is calibrated. The name is filled in afterwards. */
    tk_device_profile estimate;
    char description[160]; /* the chip and its driver's version; stored profiles are found again by this */
    char note[160];        /* a limit that the user should know of; or empty */
} tk_driver_found;

typedef struct {
    bool is_named;             /* by --devices: a software driver will do */
    const tk_cores *cores;     /* the host's; a conversion's `thread` is below their count */
    const tk_kernels *kernels; /* the CPU's, to check against and to convert with */
    tk_log log;
    tk_progress progress; /* for a long prepare(): in bytes, or 0 of 0 for a wait */
    void *shared;         /* what the driver's open() gave */
    size_t spare_bytes;   /* the memory that a check may fill */
} tk_driver_start;

/* Tests one thing that the driver assumes and that no hardware has confirmed. It runs in a process of its own, so it
 * may crash or hang. It counts as hung after a minute without a logged line or a report of progress. */
typedef struct {
    const char *name;       /* "cache-flush" */
    const char *assumption; /* a clause that is true if the check passes */
    /* TK_NOT_FOUND means that it does not apply here. It logs any figures that are worth having. */
    tk_status (*run)(const tk_driver_start *start, tk_error *err);
} tk_check;

typedef struct {
    const char *name; /* "vulkan" */
    tk_device_kind kind;
    const char *caveat; /* "not run on hardware"; or NULL */
    bool locks_memory;  /* its buffers count against `ulimit -l` */

    /* Quick, and holds nothing afterwards. TK_NOT_FOUND means that there is no such hardware, which is not worth a
     * word unless it was asked for. Any other failure means that it is there but unusable. Either way the message says
     * why, and gives the command that mends it, in single quotes, if there is one. */
    tk_status (*find)(bool is_named, tk_driver_found *out, tk_error *err);

    /* For a device that a process can open only once; otherwise NULL. It stays open while any model uses it. */
    tk_status (*open)(void **shared, tk_error *err);
    void (*close)(void *shared);

    /* The device as one model uses it. After a failure here or in the device's prepare(), the engine goes on without
     * it. */
    tk_status (*create)(const tk_driver_start *start, tk_device **out, tk_error *err);

    /* For a prediction, which starts nothing: taken[op] is what the device's takes() would say, given memory enough. It
     * may fail where the device would be left out. */
    tk_status (*foresee)(const tk_driver_start *start, const tk_setup *setup, bool *taken, tk_error *err);

    /* Checks the hardware against the CPU without a model, under a time-out, and logs a line for each check. */
    tk_status (*self_test)(const tk_driver_start *start, tk_error *err);

    const tk_check *checks; /* ends with {0}; or NULL */
} tk_driver;

#endif
