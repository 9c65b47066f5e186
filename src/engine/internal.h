/* What the files of the engine share. */
#ifndef TK_ENGINE_INTERNAL_H
#define TK_ENGINE_INTERNAL_H

#include "engine/engine.h"
#include "exec/executor.h"

struct tk_engine {
    tk_engine_info info;
    tk_model *model;
    tk_type *types;
    tk_device *devices[TK_MAX_DEVICES];
    tk_kv_pool *kv;
    tk_plan plan;
    tk_executor *executor;
    tk_trace trace;

    /* Kept from pass to pass, so that a token allocates nothing. */
    tk_graph graph;
    tk_span *spans;
    size_t span_capacity;
};

#endif
