/* A strict stand-in for Linux's amdxdna driver and an XDNA 2 NPU. It shares no header with the back end.
 *
 * A call that breaks the interface's rules ends the process with a line that says how. The NPU's memory is a separate
 * copy that only a flush meets, new buffers hold garbage, and a job runs only once it is waited for. It refuses the
 * driver's own flush, which would cover a whole buffer: the back end flushes through xdna_stand_in_flush().
 *
 * XDNA_FAULT, as it is when the node is opened, names one way to misbehave. Those with an N act on the Nth time:
 *
 *     call:N                          an open, ioctl or mmap fails
 *     error:N  abort:N  watchdog:N    a job ends in state 5, 6 or 8, with garbage for its outputs
 *     expire:N  hang:N                a job never ends: the wait returns at once, or at its deadline
 *     wrong:N                         a job gets its last output wrong
 *     bf16                            the cores round their sums down to BF16 after every 128 inputs
 *     rerouted                        the kernel is a later build, which takes its weights on other channels
 *     pages                           the NPU ignores where within a page an operand starts
 *     ceiling:MIB                     weights in buffers past this total are read wrongly, with no error
 *     crash                           the process dies in its first job
 *     mismatch                        every job is aborted, as when the firmware does not match the driver
 *     iommu  firmware  unloaded       the node does not open; there is no node; there is no driver
 *     interrupts                      every other ioctl is interrupted
 *     old  mainline                   contexts have no syncobj; shared buffers have no address of their own
 *     npu1  denied  foreign           the first generation; no permission; another maker's device is node 0
 *     heap  contexts                  the heap is full; other programs hold every context
 *     memlock:KIB                     buffers count against a limit on locked memory, of this size
 *
 * At exit, the counts are written as JSON to the file that XDNA_REPORT names. */
#ifndef XDNA_STAND_IN_H
#define XDNA_STAND_IN_H

#include <stddef.h>

typedef struct {
    int calls, jobs, contexts;
    int rows;      /* of all jobs, with their padding */
    int faults;    /* that a number brought about */
    int left_open; /* nodes and mappings now */
    int unfreed;   /* buffers and contexts that were left for close() to free */
} xdna_counts;

/* Starts them again from zero. */
xdna_counts xdna_take_counts(void);

/* Does for the lines of this range what the CPU's instruction would. */
void xdna_stand_in_flush(const void *start, size_t size);

#endif
