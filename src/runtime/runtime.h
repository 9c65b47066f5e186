/* The runtime: a chip's devices in use, the executor, and one ledger of memory.
 *
 * A process has one runtime for the real chip, which lasts while anyone holds it. Models bind to it and unbind. It
 * opens each device for the first model that uses it and closes it after the last, so models share the CPU's threads
 * and the NPU's lock. What a device keeps for one model, such as copies of weights, belongs to that model's binding,
 * and unbinding gives all of it back.
 *
 * One thread uses a binding at a time, and different bindings may be used from different threads. Their graphs take
 * turns, in order of arrival, but a thread that has two bindings may run one as the other's guest, in the same turn.
 * A device that fails in a graph has failed for every model. One that cannot start for a model, or has no room for it,
 * is left out for that model alone.
 *
 * There are three implementations: real.c, emulated.c (real arithmetic, paced to a chip's profile) and simulated.c (a
 * virtual clock, and no arithmetic). Each opening of the last two makes a new chip. */
#ifndef TK_RUNTIME_H
#define TK_RUNTIME_H

#include "plan/cost/chip.h"
#include "plan/graph.h"
#include "runtime/ledger.h"
#include "runtime/machine.h"

typedef struct tk_runtime tk_runtime;

/* Starts no device. Each opening is matched by a release, which accepts NULL. */
tk_status tk_runtime_open(const tk_machine *machine, tk_runtime **out, tk_error *err);
void tk_runtime_release(tk_runtime *runtime);

tk_ledger *tk_runtime_ledger(tk_runtime *runtime);

/* The chip's clock. Thread-safe unless simulated. */
double tk_runtime_now_s(tk_runtime *runtime);

/* How much longer emulated work has taken than its profile says, as a share: the host was not keeping up. */
double tk_runtime_lateness(tk_runtime *runtime);

/* The state of a simulated chip, which a study may save and put back between graphs. NULL for any other. */
tk_chip *tk_runtime_simulated_chip(tk_runtime *runtime);

/* One model on the devices. Start from {0}. It must not move, and others only read its fields. */
typedef struct {
    tk_runtime *runtime;
    tk_machine *machine; /* the devices that this model may use, and their profile */
    tk_account account;
    tk_device *devices[TK_MAX_DEVICES]; /* NULL if simulated, and for one that did not start */
    tk_host *host;                      /* once loaded, unless simulated */
    uint8_t *declined;                  /* once loaded, as in tk_costs */
    unsigned failed;                    /* a bit for each device that did not start */
    tk_error failures[TK_MAX_DEVICES];
    bool is_guest; /* for now */
} tk_binding;

/* Starts the machine's devices for a model. The binding holds the runtime, borrows the machine, and is to be unbound
 * after a failure too. An accelerator that fails here or in loading is only marked as `failed`. */
tk_status tk_runtime_bind(tk_runtime *runtime, tk_machine *machine, tk_log log, tk_progress progress, tk_binding *out,
                          tk_error *err);
void tk_runtime_unbind(tk_binding *binding);

tk_host_size tk_binding_memory_needed(const tk_binding *binding, const tk_setup *setup);

/* Once each, in this order. The grant offers memory for the devices' own copies of weights, and returns how much they
 * take. */
size_t tk_binding_grant(tk_binding *binding, const tk_setup *setup, size_t spare_bytes);
tk_status tk_binding_load(tk_binding *binding, const tk_setup *setup, const tk_progress *progress, tk_error *err);

typedef struct {
    bool fine_times; /* each task is to have its own times, and not a share of its run's */
    const atomic_bool *cancel;

    /* With a guest, `meanwhile` is called once the graph has started. The guest's graphs that it runs share the devices
     * with this one. Both bindings number their devices alike. */
    tk_binding *guest;
    void (*meanwhile)(void *context);
    void *context;
} tk_run_options;

/* Waits for its turn and runs the graph, whose tasks then have their times. If *failed is not -1, that device is lost,
 * and the caller plans again without it. */
tk_status tk_binding_run(tk_binding *binding, tk_graph *graph, const tk_run_options *options, int *failed,
                         tk_error *err);

#endif
