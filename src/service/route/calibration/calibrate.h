/* Times a list of workloads on each back end, and appends a row to an observation file as each one ends. Run again,
 * it goes on from the last whole row. */
#ifndef TK_ROUTE_CALIBRATE_H
#define TK_ROUTE_CALIBRATE_H

#include "service/route/calibration/provenance.h"
#include "service/route/calibration/timed_backend.h"

typedef struct {
    const char *path;
    uint64_t fingerprint; /* of the model and the machine; a file made for another is not continued */
    bool restart;         /* discards what the file has */
    const tk_backend_specs *specs;
    tk_timed_backend *const *backends;
    const tk_shape *shapes;
    size_t n_shapes;
    int n_vocab;

    /* For simulated times: each is multiplied by a normal draw that depends only on the seed and its row. */
    double noise_pct;
    int seed;

    /* After each row. `left_s` is negative until it can be estimated. */
    void (*progress)(void *context, size_t done, size_t total, double left_s);
    void *context;
} tk_route_calibration;

typedef struct {
    size_t rows, resumed_rows;
    int requests[TK_MAX_BACKENDS];   /* in this run, with those that only warmed up or filled the cache */
    int not_reused[TK_MAX_BACKENDS]; /* rows for which the back end reused far more or less than was meant */
    tk_provenance provenance;
} tk_route_calibration_result;

tk_status tk_route_calibrate(const tk_route_calibration *calibration, tk_route_calibration_result *out, tk_error *err);

#endif
