/* A strict stand-in for librknnrt.so. It shares no code or declaration with troika's back end.
 *
 * It does 8-bit matmuls in the native layouts, exactly. The CPU and the "device" have separate copies of each buffer,
 * and both start as garbage. Only a sync of a whole allocation moves them, or rknn_stand_in_flush(), which stands for
 * the CPU's instruction. A view's sync succeeds and does nothing. A call that breaks the contract, or leans on
 * something undocumented, is a breach: it fails and is printed, and the process then ends with status 70, as it does
 * after a leak. Passing shows that the calls are right, and nothing about speed or the hardware.
 *
 * It plays an RK3588, unless RKNN_STAND_IN_CHIP is rk3583, which fails jobs on the third core, or rk3576, which also
 * reads B in segments of 4,096.
 *
 * RKNN_STAND_IN_FAULT=FUNCTION:KIND:N spoils the Nth call of FUNCTION (without "rknn_"; or "any"). KIND is
 *
 *     error, timeout, mismatch   it gives -1, -2 or -10, or NULL
 *     hang                       it does not return until the fault is changed
 *     refused                    this call and all later ones give -1
 *     unflushed                  of any: flushing the caches does nothing
 *     crossed                    of any: a view of C gets the offset of the buffer's first view, another thread's
 *     slip                       of matmul_run: one result is off by one
 *     garbage                    of matmul_run: this run and all later ones leave C as it was
 *     stale                      of matmul_set_io_mem: from here on, a context keeps the B that it has
 *     tiles                      of matmul_create_dynamic_shape: it reports the RK3566's layout */
#ifndef RKNN_STAND_IN_H
#define RKNN_STAND_IN_H

#include <stdint.h>

typedef struct {
    long calls, runs[3]; /* the second by core */
    long rows;           /* of all runs */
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
