/* The one interface to everything that computes.
 *
 * A tk_device is a device as one model uses it. What it takes, and at what cost, is in its profile. It is told the
 * model once. After that the executor submits runs of work; the device may fuse a run as it likes, and calls `done`
 * when it has finished. */
#ifndef TK_DEVICE_H
#define TK_DEVICE_H

#include <stdatomic.h>

#include "device/host.h"

typedef struct {
    int64_t start_ns, end_ns;
} tk_interval;

typedef struct tk_submission {
    const tk_work *work; /* to be done in order */
    int n_work;
    const atomic_bool *cancel; /* may be NULL */
    tk_interval *times;        /* NULL, or zeroed, for a device that can say when each piece ran; fused ones share */

    tk_status status;
    tk_error error;
    /* Called once, after `status` is set, from any thread but never from within submit(). It may submit again. */
    void (*done)(struct tk_submission *submission);
    void *context;
} tk_submission;

/* TK_CANCELLED once the submission is no longer wanted. */
static inline tk_status tk_submission_check(const tk_submission *submission, tk_error *err)
{
    return submission->cancel && atomic_load(submission->cancel) ? tk_fail(err, TK_CANCELLED, "cancelled") : TK_OK;
}

typedef struct tk_device tk_device;

typedef struct {
    /* Beside the host's memory. */
    size_t (*memory_needed)(const tk_device *device, const tk_setup *setup);
    /* Called once. The host outlives the device. */
    tk_status (*prepare)(tk_device *device, const tk_host *host, tk_error *err);
    /* Never blocks. A device holds one submission at a time. NULL for one without a thread of its own. */
    void (*submit)(tk_device *device, tk_submission *submission);
    /* For a CPU, instead of submit(): does the work on the caller's thread, and does not call `done`. Handing each
     * token to another thread and back would cost two wake-ups. */
    tk_status (*run)(tk_device *device, const tk_submission *submission, tk_error *err);
    /* For a device that can hang: gives up on its submission. Once this returns, the device neither calls `done` nor
     * touches memory that is not its own (but see may_still_write), and its own is not reused. */
    void (*abandon)(tk_device *device);
    void (*destroy)(tk_device *device);

    /* The rest may be NULL. */

    /* Between submissions: whether work that it could not stop may yet write the host's activations or KV pages. */
    bool (*may_still_write)(const tk_device *device);
    /* Called once, before prepare(), for a device that keeps copies of weights: it chooses those that are worth most
     * and fit `spare_bytes` of the host's memory, and returns how much they take. */
    size_t (*claim)(tk_device *device, const tk_setup *setup, size_t spare_bytes);
    /* For a device that shares the host's weights, activations and KV pages, or copies them. */
    tk_mapper *(*mapper)(tk_device *device);
    /* After prepare(): whether it takes this operation of the model, beyond what its profile says. */
    bool (*takes)(const tk_device *device, int op);
    /* Does `rows` of a TK_WORK_CONVERT_IN or TK_WORK_CONVERT_OUT for this device. The CPU's threads call it, several at
     * once with different rows, while the device may be busy with another micro-batch; also after abandon().
     * Within a pass, one group of cores converts all the inputs, so `thread` can index their scratch memory. */
    void (*convert)(tk_device *device, const tk_work *work, tk_range rows, int thread);
} tk_device_methods;

struct tk_device {
    const tk_device_methods *methods;
};

#endif
