/* What the runtime's implementations share, and what calibration uses to drive the devices itself. */
#ifndef TK_RUNTIME_INTERNAL_H
#define TK_RUNTIME_INTERNAL_H

#include <pthread.h>
#include <sys/queue.h>

#include "runtime/executor.h"
#include "runtime/runtime.h"

/* An implementation's struct starts with a tk_runtime, and is zeroed at first. */
typedef struct {
    size_t size_bytes;
    tk_status (*load)(tk_binding *binding, const tk_setup *setup, const tk_progress *progress, tk_error *err);
    /* Within a turn, and as the executor's. */
    tk_status (*start)(tk_binding *binding, tk_graph *graph, const tk_run_options *options, int *failed, tk_error *err);
    tk_status (*finish)(tk_binding *binding, int *failed, tk_error *err);
    double (*now_s)(tk_runtime *runtime);

    /* The rest may be NULL. */
    tk_status (*open)(tk_runtime *runtime, tk_error *err);
    void (*close)(tk_runtime *runtime);
    /* Sets the binding's device, or leaves nothing behind. */
    tk_status (*start_device)(tk_binding *binding, int device, const tk_driver_start *start, tk_error *err);
    /* After that device is destroyed. */
    void (*leave_device)(tk_binding *binding, int device);
    double (*lateness)(tk_runtime *runtime);
    /* What the chip has used by its profile. */
    double (*joules)(tk_runtime *runtime);
} tk_runtime_methods;

extern const tk_runtime_methods tk_real_runtime, tk_emulated_runtime, tk_simulated_runtime;

/* A place in the line for the devices. */
typedef struct tk_runtime_turn {
    TAILQ_ENTRY(tk_runtime_turn) link;
} tk_runtime_turn;

struct tk_runtime {
    const tk_runtime_methods *methods;
    tk_machine machine; /* as it was opened with */
    tk_ledger ledger;
    tk_executor *executor; /* for whoever has the turn */
    atomic_int holders;

    pthread_mutex_t mutex; /* over all below */
    pthread_cond_t turn_ended;
    TAILQ_HEAD(, tk_runtime_turn) turns; /* the first has the devices */
    struct {
        char name[32];
        tk_error cause;
    } lost[TK_MAX_DEVICES];
    int n_lost;
};

/* A turn that is cancelled while it waits is not to be ended. `cancel` may be NULL. */
tk_status tk_runtime_begin_turn(tk_runtime *runtime, tk_runtime_turn *turn, const atomic_bool *cancel, tk_error *err);
void tk_runtime_end_turn(tk_runtime *runtime, tk_runtime_turn *turn);

/* Takes the result of a step in starting a device. An accelerator's failure disables it and becomes TK_OK. */
tk_status tk_binding_disable_if_failed(tk_binding *binding, int device, tk_status status, tk_error *err);

/* The `load`, `start` and `finish` of the implementations whose devices really compute. */
tk_status tk_binding_load_weights(tk_binding *binding, const tk_setup *setup, const tk_progress *progress,
                                  tk_error *err);
tk_status tk_binding_start_executor(tk_binding *binding, tk_graph *graph, const tk_run_options *options, int *failed,
                                    tk_error *err);
tk_status tk_binding_finish_executor(tk_binding *binding, int *failed, tk_error *err);

#endif
