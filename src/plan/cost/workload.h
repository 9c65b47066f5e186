/* A pass's operations, priced whole on each device, and the times that no plan for them can beat. `devices` has a bit
 * for each that may be used. */
#ifndef TK_WORKLOAD_H
#define TK_WORKLOAD_H

#include "plan/cost/predict.h"

/* Layers repeat, so operations of the same prices are counted together. Any past this many prices are left out, which
 * only lowers the bounds. */
enum { TK_WORKLOAD_PRICES = 128 };

typedef struct {
    double seconds[TK_MAX_DEVICES]; /* infinite on a device that does not take it */
    double converting_s[TK_MAX_DEVICES], bytes[TK_MAX_DEVICES];
    bool multiplies, by_expert, is_for_outputs;
    int count;
} tk_priced_op;

typedef struct {
    const tk_profile *profile;
    tk_priced_op ops[TK_WORKLOAD_PRICES];
    int n_ops;
    unsigned
        indivisible; /* a bit for each device that would take as long for a part of a dense matmul as for all of it */
    double reread_bytes; /* the least that a second micro-batch adds */
} tk_workload;

/* `pass` is all of it as one micro-batch. Floors, and padding that a plan could avoid, are left out. */
void tk_workload_measure(const tk_costs *costs, const tk_micro_batch *pass, tk_workload *out);

/* With every device always busy, and the work dealt out in the best way. More `steps` give a closer bound. */
double tk_workload_busy_seconds(const tk_workload *workload, unsigned devices, int steps);

/* With one operation at a time: each matmul is split without loss, and `home` does the rest. A device that takes only
 * matmuls keeps at least the share `kept` of those that all the tokens go through. */
double tk_workload_serial_seconds(const tk_workload *workload, unsigned devices, int home, double kept);

/* With only the bandwidth that the devices share as a limit, in one micro-batch or in several. */
double tk_workload_memory_seconds(const tk_workload *workload, unsigned devices, bool in_several);

/* About what share of the time one of the devices saves the others, if those in `floored` pay for a submission with
 * each operation. It is no bound. */
double tk_workload_saving(const tk_workload *workload, unsigned devices, int device, unsigned floored);

#endif
