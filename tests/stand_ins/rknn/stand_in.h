/* A strict stand-in for librknnrt.so on an RK3588. It shares no code or declaration with troika's back end.
 *
 * It does 8-bit matmuls in the native layouts, exactly. The CPU and the "device" have separate copies of each buffer,
 * which only a sync moves, and both start as garbage. A call that breaks the documented contract, or leans on something
 * undocumented, is a breach: it fails and is printed, and the process then ends with status 70, as it does after a
 * leak. Passing shows that the calls are right, and nothing about speed or the hardware.
 *
 * RKNN_STAND_IN_FAULT=FUNCTION:KIND:N spoils the Nth call of FUNCTION (without "rknn_"; or "any"). KIND is
 *
 *     error, timeout, mismatch   it gives -1, -2 or -10, or NULL
 *     hang                       it does not return until the fault is changed
 *     slip                       of matmul_run: one result is off by one
 *     garbage                    of matmul_run: this run and all later ones leave C as it was
 *     stale                      of matmul_set_io_mem: from here on, a context keeps the B that it has
 *     tiles                      of matmul_create_dynamic_shape: it reports the RK3566's layout */
#ifndef RKNN_STAND_IN_H
#define RKNN_STAND_IN_H

#include <stdint.h>

typedef struct {
    long calls, runs[3]; /* the second by core */
    int contexts_made;
    unsigned domains_run; /* a bit for each */
    int breaches;
    int has_faulted;
    int live; /* contexts and buffers */
} rknn_stand_in_report;

/* For tests in the same process, through dlsym(). Gives what has happened since it was last called, forgives the
 * breaches, and sets the fault, which may be "". */
typedef rknn_stand_in_report rknn_stand_in_restart_function(const char *fault);

#endif
