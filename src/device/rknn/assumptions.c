/* A named check for each thing that the device assumes. Each starts from the one form that is known to work (one core,
 * a context for one shape and one matrix, and whole buffers for A and C), and adds only its own assumption. */
#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "device/rknn/check.h"
#include "device/rknn/internal.h"
#include "device/rknn/trial.h"

enum {
    TILE = TK_RKNN_B_TILE,
    MOST_BUFFERS = 64,
    FILLER_BYTES = 256 << 20,
    RACES = 200, /* runs in which a fault between threads has time to show */
    TIMED_RUNS = 5,
};

static const tk_rknn_method known_to_work = {.copies = true, .has_fixed_shapes = true};

typedef tk_status check_body(tk_rknn_npu *npu, const tk_driver_start *start, tk_error *err);

static tk_status on_npu(check_body *body, const tk_driver_start *start, tk_error *err)
{
    tk_rknn_npu *npu;
    TK_TRY(tk_rknn_npu_open(NULL, &npu, err));
    tk_rknn_npu_use_cores(npu, 1);
    tk_rknn_npu_use_method(npu, known_to_work);
    tk_status status = tk_rknn_npu_reserve(npu, MOST_BUFFERS, TK_RKNN_DOMAINS, err);
    if (status == TK_OK) status = body(npu, start, err);
    tk_rknn_npu_close(npu);
    return status;
}

/* Defines check_NAME, whose body follows. */
#define CHECK(name)                                                            \
    static check_body name;                                                    \
    static tk_status check_##name(const tk_driver_start *start, tk_error *err) \
    {                                                                          \
        return on_npu(name, start, err);                                       \
    }                                                                          \
    static tk_status name(tk_rknn_npu *npu, const tk_driver_start *start __attribute__((unused)), tk_error *err)

static __attribute__((format(printf, 2, 3))) void say(const tk_driver_start *start, const char *format, ...)
{
    char line[160];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    tk_log_line(&start->log, line);
}

static tk_status run(tk_rknn_npu *npu, tk_rknn_trial trial, int times, tk_error *err)
{
    tk_rknn_matmul operands;
    TK_TRY(tk_rknn_trial_allocate(npu, &trial, &operands, err));
    for (int i = 0; i < times; i++) TK_TRY(tk_rknn_trial_run(npu, &trial, &operands, err));
    return TK_OK;
}

static tk_rknn_trial plain(int n_heights, int k, int n, int domain)
{
    return (tk_rknn_trial){n_heights, k, n, domain, .keeps_weights = true};
}

static tk_status use_every_core(tk_rknn_npu *npu, const tk_driver_start *start, tk_error *err)
{
    const tk_rknn_trial trial = tk_rknn_core_trial(TK_RKNN_MOST_CORES);
    tk_rknn_matmul operands;
    TK_TRY(tk_rknn_trial_allocate(npu, &trial, &operands, err));
    return tk_rknn_choose_cores(npu, &operands, &start->log, err);
}

CHECK(layouts)
{
    return run(npu, plain(1, 2 * TILE, 2 * TILE, 0), 1, err);
}

CHECK(cores)
{
    TK_TRY(use_every_core(npu, start, err));
    say(start, "%s, with %d cores", tk_rknn_npu_chip(npu)->name, tk_rknn_npu_cores(npu));
    return TK_OK;
}

CHECK(new_weights)
{
    return run(npu, (tk_rknn_trial){1, 2 * TILE, TILE, .keeps_weights = false}, 1, err);
}

CHECK(rows)
{
    return run(npu, plain(TK_RKNN_HEIGHTS, 2 * TILE, TILE, 0), 1, err);
}

CHECK(dynamic_shapes)
{
    tk_rknn_npu_use_method(npu, (tk_rknn_method){.copies = true});
    return rows(npu, start, err);
}

CHECK(cache_flush)
{
    tk_rknn_npu_use_method(npu, (tk_rknn_method){.has_fixed_shapes = true});
    return run(npu, plain(1, 16 * TILE, TILE, 0), TIMED_RUNS, err);
}

CHECK(views)
{
    TK_TRY(use_every_core(npu, start, err));
    tk_rknn_npu_use_method(npu, (tk_rknn_method){.has_fixed_shapes = true});
    return run(npu, plain(1, 2 * TILE, TK_RKNN_MOST_CORES * TILE, 0), RACES, err);
}

CHECK(long_k)
{
    return run(npu, plain(1, tk_rknn_npu_chip(npu)->segment_k, 2 * TILE, 0), 1, err);
}

CHECK(wide_n)
{
    return run(npu, plain(1, 2 * TILE, TK_RKNN_WIDEST_JOB, 0), 1, err);
}

CHECK(domains)
{
    for (int domain = 0; domain < TK_RKNN_DOMAINS; domain++) TK_TRY(run(npu, plain(1, TILE, TILE, domain), 1, err));
    return TK_OK;
}

/* Each filler is tested through weights at its end. */
CHECK(full_domain)
{
    tk_rknn_settings settings;
    TK_TRY(tk_rknn_settings_read(&settings, err));
    const size_t n_fillers = TK_MIN(settings.domain_bytes, start->spare_bytes) / FILLER_BYTES;
    if (!n_fillers) return tk_fail(err, TK_NOT_FOUND, "there is too little memory to try");
    const tk_rknn_trial trial = plain(1, TILE, TILE, 0);
    tk_rknn_matmul operands;
    TK_TRY(tk_rknn_trial_allocate(npu, &trial, &operands, err));
    for (size_t i = 0; i < n_fillers; i++) {
        tk_rknn_memory *filler;
        tk_status status = tk_rknn_npu_allocate(npu, 0, FILLER_BYTES, &filler, err);
        operands.whole.b = (tk_rknn_place){filler, FILLER_BYTES - TILE * TILE};
        if (status == TK_OK) tk_rknn_fill_randomly(tk_rknn_address(operands.whole.b), TILE * TILE, &(tk_random){i});
        if (status == TK_OK) status = tk_rknn_npu_publish(npu, 0, filler, err);
        if (status == TK_OK) status = tk_rknn_trial_run(npu, &trial, &operands, err);
        if (status != TK_OK)
            return tk_fail_within(err, status, "past %zu MiB, so set TROIKA_RKNN_DOMAIN_MIB to that",
                                  i * FILLER_BYTES / TK_MIB);
        tk_progress_report(&start->progress, "filling a domain", i + 1, n_fillers);
    }
    say(start, "filled %zu MiB, of the %zu that a model may", n_fillers * FILLER_BYTES / TK_MIB,
        settings.domain_bytes / TK_MIB);
    return TK_OK;
}

static int count_open_files(void)
{
    int count = 0;
    DIR *listing = opendir("/proc/self/fd");
    while (listing && readdir(listing)) count++;
    if (listing) closedir(listing);
    return count;
}

/* Each N takes a context, with three buffers. The second half of them make the first half go. */
CHECK(contexts)
{
    enum { HELD = TK_RKNN_MOST_CONTEXTS, ALLOWED = TK_RKNN_FILES_OF_CONTEXT + 3 };
    tk_rknn_trial trial = plain(1, TILE, 2 * HELD * TILE, 0);
    tk_rknn_matmul operands;
    TK_TRY(tk_rknn_trial_allocate(npu, &trial, &operands, err));
    const int before = count_open_files();
    for (trial.n = TILE; trial.n <= 2 * HELD * TILE; trial.n += TILE)
        TK_TRY(tk_rknn_trial_run(npu, &trial, &operands, err));
    const int n_files = count_open_files() - before;
    if (n_files > HELD * ALLOWED)
        return tk_fail(err, TK_LIMIT, "they hold %d files, and troika allows for %d", n_files, HELD * ALLOWED);
    say(start, "they hold %d files", n_files);
    return TK_OK;
}

/* The first run makes the contexts and checks every result, so the best of several is taken. */
static tk_status time_matmul(tk_rknn_npu *npu, const tk_driver_start *start, tk_rknn_shape shape, tk_error *err)
{
    const tk_rknn_trial trial = plain(tk_rknn_height_index(shape.m) + 1, shape.k, shape.n, 0);
    tk_rknn_matmul matmul;
    TK_TRY(tk_rknn_trial_allocate(npu, &trial, &matmul, err));
    matmul.whole.shape = shape;
    int64_t best_ns = INT64_MAX;
    for (int i = 0; i < TIMED_RUNS; i++) {
        const int64_t began_ns = tk_now_ns();
        TK_TRY(tk_rknn_npu_run(npu, &matmul, TK_RKNN_TEST_TIMEOUT_NS, err));
        const int64_t ns = tk_now_ns() - began_ns;
        best_ns = TK_MIN(best_ns, ns);
    }
    say(start, "M=%d K=%d N=%d: %.0f us, or %.1f G multiply-adds/s", shape.m, shape.k, shape.n, (double)best_ns / 1e3,
        (double)shape.m * shape.k * shape.n / (double)best_ns);
    return TK_OK;
}

CHECK(large_jobs)
{
    static const tk_rknn_shape shapes[] = {{32, 32, 96}, {32, 2048, 1536}, {TK_RKNN_MOST_ROWS, 2048, 1536}};
    tk_rknn_settings settings;
    TK_TRY(tk_rknn_settings_read(&settings, err));
    TK_TRY(tk_rknn_choose_method(npu, settings.method, &start->log, err));
    for (size_t i = 0; i < TK_COUNT(shapes); i++) TK_TRY(time_matmul(npu, start, shapes[i], err));
    return TK_OK;
}

const tk_check tk_rknn_checks[] = {
    {"layouts", "the NPU multiplies 8-bit operands exactly, in the RK3588's native layouts", check_layouts},
    {"cores", "its cores work at once, each for a thread of its own", check_cores},
    {"new-weights", "a context takes other weights for each job", check_new_weights},
    {"rows", "it takes every multiple of 32 rows up to 512", check_rows},
    {"dynamic-shapes", "one context serves all those numbers of rows", check_dynamic_shapes},
    {"cache-flush", "flushing the CPU's caches from user space is all that a job's operands need", check_cache_flush},
    {"views", "the cores can work at once in parts of the same buffers", check_views},
    {"long-k", "a job may have as many inputs as a segment of the native layout", check_long_k},
    {"wide-n", "a job may have 4,096 outputs", check_wide_n},
    {"domains", "all 16 IOMMU domains work", check_domains},
    {"full-domain", "a domain holds as much as troika puts in it", check_full_domain},
    {"contexts", "48 contexts can be held and replaced, with 4 open files each", check_contexts},
    {"large-jobs", "jobs of a model's size are right, by the method that a model gets", check_large_jobs},
    {0},
};
