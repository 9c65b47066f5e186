/* Each check opens the NPU afresh, and adds one assumption to those of the smallest job. */
#include "device/xdna/checks.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "device/xdna/trial.h"

enum {
    BAND = TK_XDNA_BAND_ROWS,
    ROUNDS = 4,
    IDLE_S = 7, /* the driver powers the NPU down after 5 s without work */
};

static const tk_xdna_shape smallest = {128, 512};

static tk_status start_npu(tk_xdna_npu *npu, size_t needed_bytes, tk_error *err)
{
    TK_TRY(tk_xdna_npu_open(npu, err));
    return tk_xdna_npu_start(npu, tk_xdna_own_bytes() + needed_bytes, err);
}

static void log_agreement(const tk_driver_start *start, int m, tk_xdna_shape shape, float error)
{
    tk_error line;
    tk_fail(&line, TK_OK, "%d x %d x %d: within %.1e of the CPU", m, shape.k, shape.n, error);
    tk_log_line(&start->log, line.message);
}

tk_status tk_xdna_self_test(const tk_driver_start *start, tk_error *err)
{
    static const tk_xdna_shape shapes[] = {{128, 512}, {1024, 1024}, {192, 2560}};
    const int m = tk_xdna_limits.tallest_job;
    tk_xdna_npu npu = {0};
    tk_status status = start_npu(&npu, tk_xdna_trial_bytes(shapes[2], m), err);
    for (size_t i = 0; status == TK_OK && i < TK_COUNT(shapes); i++) {
        float error;
        status = tk_xdna_test_shape(&npu, shapes[i], m, &error, err);
        if (status == TK_OK) log_agreement(start, m, shapes[i], error);
    }
    tk_xdna_npu_close(&npu);
    return status;
}

/* One or two trials, which take turns. */
typedef struct {
    tk_xdna_shape shapes[2];
    int m, rounds;
    size_t offset_bytes;
    bool has_two_contexts;
    unsigned idle_s; /* between rounds */
} experiment;

static tk_status conduct(const experiment *e, int count, tk_xdna_npu npus[2], tk_xdna_trial trials[2], tk_error *err)
{
    for (int i = 0; i < count; i++) {
        tk_xdna_npu *npu = &npus[e->has_two_contexts ? i : 0];
        if (npu == &npus[i]) TK_TRY(start_npu(npu, count * tk_xdna_trial_bytes(e->shapes[count - 1], e->m), err));
        trials[i] =
            (tk_xdna_trial){.npu = npu, .shape = e->shapes[i], .most_rows = e->m, .offset_bytes = e->offset_bytes};
        TK_TRY(tk_xdna_trial_create(&trials[i], err));
    }
    for (int round = 0; round < TK_MAX(e->rounds, 1); round++) {
        if (round) sleep(e->idle_s);
        for (int i = 0; i < count; i++) {
            const tk_status status = tk_xdna_trial_run(&trials[i], e->m, err);
            if (status != TK_OK) return round ? tk_fail_within(err, status, "round %d", round + 1) : status;
        }
    }
    return TK_OK;
}

static tk_status try(const tk_driver_start *start, experiment e, tk_error *err)
{
    const int count = e.shapes[1].k ? 2 : 1;
    tk_xdna_npu npus[2] = {0};
    tk_xdna_trial trials[2] = {0};
    const tk_status status = conduct(&e, count, npus, trials, err);
    for (int i = 0; i < count; i++) {
        if (status == TK_OK) log_agreement(start, e.m, e.shapes[i], trials[i].worst_error);
        tk_xdna_trial_destroy(&trials[i]);
    }
    for (int i = 0; i < count; i++) tk_xdna_npu_close(&npus[i]);
    return status;
}

static tk_status check_kernel_file(const tk_driver_start *start, tk_error *err)
{
    (void)start;
    tk_xdna_kernel kernel = {0};
    tk_status status = tk_xdna_kernel_read(&kernel, err);
    if (status == TK_OK && strcmp(kernel.sha256, TK_XDNA_KERNEL_SHA256) != 0)
        status =
            tk_fail(err, TK_INVALID, "its SHA-256 is %s, so only the other checks can vouch for it", kernel.sha256);
    tk_xdna_kernel_free(&kernel);
    return status;
}

static tk_status check_context(const tk_driver_start *start, tk_error *err)
{
    (void)start;
    tk_xdna_npu npu = {0};
    const tk_status status = start_npu(&npu, 0, err);
    tk_xdna_npu_close(&npu);
    return status;
}

static tk_status check_smallest_job(const tk_driver_start *start, tk_error *err)
{
    return try(start, (experiment){{smallest}, .m = BAND}, err);
}

static tk_status check_long_sums(const tk_driver_start *start, tk_error *err)
{
    return try(start, (experiment){{{16384, 512}}, .m = BAND}, err);
}

static tk_status check_widest(const tk_driver_start *start, tk_error *err)
{
    return try(start, (experiment){{{smallest.k, tk_xdna_limits.most_n}}, .m = BAND}, err);
}

/* The two shapes' streams transfer the outputs in different ways. */
static tk_status check_two_bands(const tk_driver_start *start, tk_error *err)
{
    return try(start, (experiment){{{128, 2048}, {128, 2560}}, .m = 2 * BAND}, err);
}

static tk_status check_cache_flush(const tk_driver_start *start, tk_error *err)
{
    return try(start, (experiment){{smallest}, .m = BAND, .rounds = 4 * ROUNDS}, err);
}

static tk_status check_offsets(const tk_driver_start *start, tk_error *err)
{
    return try(start, (experiment){{smallest}, .m = BAND, .offset_bytes = (size_t)65 * TK_XDNA_ALIGNMENT}, err);
}

static tk_status check_changing_shapes(const tk_driver_start *start, tk_error *err)
{
    return try(start, (experiment){{smallest, {448, 1024}}, .m = BAND, .rounds = ROUNDS}, err);
}

static tk_status check_two_contexts(const tk_driver_start *start, tk_error *err)
{
    return try(start, (experiment){{smallest, smallest}, .m = BAND, .rounds = ROUNDS, .has_two_contexts = true}, err);
}

static tk_status check_idling(const tk_driver_start *start, tk_error *err)
{
    return try(start, (experiment){{smallest}, .m = BAND, .rounds = 2, .idle_s = IDLE_S}, err);
}

/* Each is run as soon as it is made, to show where any damage starts, and again once all are there. */
static tk_status fill_memory(const tk_driver_start *start, tk_xdna_npu *npu, tk_xdna_trial *trials, size_t count,
                             tk_xdna_shape shape, tk_error *err)
{
    const size_t each_bytes = tk_xdna_trial_bytes(shape, BAND);
    TK_TRY(start_npu(npu, count * each_bytes, err));
    for (size_t step = 0; step < 2 * count; step++) {
        tk_xdna_trial *trial = &trials[step < count ? step : step - count];
        if (step < count) *trial = (tk_xdna_trial){.npu = npu, .shape = shape, .most_rows = BAND};
        tk_status status = step < count ? tk_xdna_trial_create(trial, err) : TK_OK;
        if (status == TK_OK) status = tk_xdna_trial_run(trial, BAND, err);
        if (status != TK_OK)
            return tk_fail_within(err, status, "with %zu MiB", TK_MIN(step + 1, count) * each_bytes / TK_MIB);
        tk_progress_report(&start->progress, "filling the NPU", step, 2 * count);
    }
    tk_error line;
    tk_fail(&line, TK_OK, "%zu MiB were read back right", count * each_bytes / TK_MIB);
    tk_log_line(&start->log, line.message);
    return TK_OK;
}

static tk_status check_memory(const tk_driver_start *start, tk_error *err)
{
    const tk_xdna_shape shape = {4096, 4096};
    const size_t room_bytes = TK_MIN(start->spare_bytes, tk_xdna_limits.most_bytes);
    const size_t count = (room_bytes - TK_MIN(room_bytes, tk_xdna_own_bytes())) / tk_xdna_trial_bytes(shape, BAND);
    if (!count) return tk_fail(err, TK_NOT_FOUND, "only %zu MiB can be spared for it", room_bytes / TK_MIB);
    tk_xdna_trial *trials = tk_calloc(count, sizeof *trials);
    if (!trials) return tk_fail_memory(err, "testing the NPU");
    tk_xdna_npu npu = {0};
    const tk_status status = fill_memory(start, &npu, trials, count, shape, err);
    for (size_t i = 0; i < count; i++) tk_xdna_trial_destroy(&trials[i]);
    tk_xdna_npu_close(&npu);
    tk_free(trials);
    return status;
}

const tk_check tk_xdna_checks[] = {
    {"kernel-file", "the kernel's file is the one that others have run", check_kernel_file},
    {"context", "the driver takes the file's PDI without XRT", check_context},
    {"smallest-job", "troika's instruction stream and layouts give the right product", check_smallest_job},
    {"long-sums", "the cores keep long sums in float32", check_long_sums},
    {"widest", "a transfer can repeat 64 times", check_widest},
    {"two-bands", "a job can have 1,024 rows", check_two_bands},
    {"cache-flush", "flushing from user space leaves no stale inputs or outputs", check_cache_flush},
    {"offsets", "an operand can start at any cache line of its buffer", check_offsets},
    {"changing-shapes", "one context runs jobs of different shapes in turn", check_changing_shapes},
    {"two-contexts", "two models can take turns on the NPU", check_two_contexts},
    {"idling", "a context outlasts the NPU's powering down", check_idling},
    {"memory", "the NPU reads many gigabytes of weights without damage", check_memory},
    {0},
};
