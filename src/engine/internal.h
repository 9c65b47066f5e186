/* What the files of the engine share, and what the tools that study its plans may look at. */
#ifndef TK_ENGINE_INTERNAL_H
#define TK_ENGINE_INTERNAL_H

#include "engine/engine.h"
#include "engine/micro_batches.h"
#include "engine/placement/placer.h"
#include "runtime/runtime.h"
#include "runtime/trace.h"

struct tk_engine {
    tk_engine_info info;
    tk_log log;
    tk_model *model;
    tk_type *types;
    int *micro_batches;
    tk_machine machine;
    tk_binding binding;
    tk_placer placer;
    tk_engine *draft; /* a smaller model or a head that guesses for this one, and is destroyed with it; or NULL */
    tk_model_file *draft_file; /* likewise; NULL if the draft is in the model's own file */
    tk_engine *_Atomic tower;  /* its image tower, once an image has come; it is destroyed with it */
    tk_engine *owner;          /* of a tower, whose tasks go into that one's trace */
    char policy[64];           /* as it was last set; empty for the default */
    tk_kv_pool *kv;
    tk_recurrent_layout recurrent; /* of a sequence's state, in the pool's pages */
    atomic_bool is_broken;
    bool has_hung_job, needs_new_workspace; /* a device may yet write the memory of a pass that has failed */
    bool is_tracing, speculates;
    tk_trace trace;
    double planning_s; /* real time spent on plans and graphs */

    /* Kept from pass to pass, so that a token allocates nothing. */
    tk_graph graph; /* the last that ran, with each task's times */
    tk_pass_buffers pass;
    tk_expert_routing *routings; /* for each of a plan's micro-batches; NULL unless experts are really run */
};

#endif
