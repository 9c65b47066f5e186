/* An observation file: rows of backend,p,g,p_cache,latency_ms, gathered into workloads. Rows of one back end and shape
 * are repetitions, in the file's order. */
#ifndef TK_OBSERVATIONS_H
#define TK_OBSERVATIONS_H

#include <stddef.h>

#include "base/error.h"
#include "service/backend/shape.h"

#define TK_OBSERVATIONS_HEADER "backend,p,g,p_cache,latency_ms\n"

typedef struct {
    tk_shape shape;
    int backend;
    size_t order; /* in the file */
    double latency_ms;
} tk_observation;

typedef struct {
    const tk_observation *repetitions;
    int count; /* may be 0 */
    double mean_ms;
} tk_timings;

typedef struct {
    tk_shape shape;
    tk_timings on[TK_MAX_BACKENDS];
} tk_workload;

typedef struct {
    tk_backend_names backends; /* in the order that they first appear */
    tk_observation *rows;
    size_t n_rows;
    tk_workload *workloads; /* sorted by output, then prompt, then cached tokens */
    size_t n_workloads;
} tk_observations;

/* Start `out` from {0}, or with only `backends` set to have those numbered first. The caller frees it, after a failure
 * too. A bad cell is named by line and column. A header alone gives no rows. */
tk_status tk_observations_parse(const char *text, size_t size_bytes, tk_observations *out, tk_error *err);
void tk_observations_free(tk_observations *observations);

/* The share of the prompt that is cached, to the nearest percent. */
int tk_shape_reuse_pct(tk_shape shape);

#endif
