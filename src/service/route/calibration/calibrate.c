#include "service/route/calibration/calibrate.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "file/store/write.h"
#include "service/route/curve.h"

enum {
    COMMON_VOCABULARY = 32000, /* ids that an upstream has even if its model differs */
    REUSE_TOLERANCE = 64,      /* caches keep whole pages */
    WARM_UP_TOKENS = 4,
    ESTIMATE_INTERVAL_NS = 250000000,
    ROW_BYTES = TK_MAX_BACKEND_NAME + 80,
};

/* What is kept of the requests to one back end. */
typedef struct {
    int32_t *prompt; /* the last one sent */
    int prompt_tokens;
    tk_learner wall_time;
} client;

typedef struct {
    const tk_route_calibration *plan;
    tk_route_calibration_result *result;
    int fd, n_backends;
    size_t total;
    tk_random random;
    client *clients;
    double left_s;
    int64_t estimated_ns; /* when that was */
} session;

static uint64_t fingerprint_of(const tk_route_calibration *plan)
{
    uint64_t hash = XXH3_64bits_withSeed(plan->shapes, plan->n_shapes * sizeof *plan->shapes, plan->fingerprint);
    hash = XXH3_64bits_withSeed((const double[]){plan->noise_pct, plan->seed}, 2 * sizeof(double), hash);
    for (int b = 0; b < plan->specs->count; b++)
        hash = XXH3_64bits_withSeed(plan->specs->items[b].name, strlen(plan->specs->items[b].name), hash);
    return hash | 1;
}

/* Rows go round the back ends, so that a drift in the machine touches them all alike. */
static int backend_of(const session *self, size_t row)
{
    return (int)(row % (size_t)self->n_backends);
}

static tk_shape shape_of(const session *self, size_t row)
{
    return self->plan->shapes[row / (size_t)self->n_backends];
}

/* All of a row but its time. */
static size_t start_row(const session *self, size_t row, char text[ROW_BYTES])
{
    const tk_shape shape = shape_of(self, row);
    const char *name = tk_backend_short_name(self->plan->specs->items[backend_of(self, row)].name);
    return (size_t)snprintf(text, ROW_BYTES, "%s,%d,%d,%d,", name, shape.prompt, shape.output, shape.cached);
}

/* Counts the rows, and gives the bytes up to the last whole one. False if they are not this calibration's. */
static bool count_rows(session *self, const tk_buffer *text, size_t *kept_bytes)
{
    const char *start = tk_buffer_text(text), *at = start + strlen(TK_OBSERVATIONS_HEADER);
    if (strncmp(start, TK_OBSERVATIONS_HEADER, strlen(TK_OBSERVATIONS_HEADER)) != 0) return false;
    for (const char *end; (end = strchr(at, '\n')); at = end + 1) {
        char wanted[ROW_BYTES];
        if (self->result->rows == self->total || strncmp(at, wanted, start_row(self, self->result->rows, wanted)) != 0)
            return false;
        self->result->rows++;
    }
    *kept_bytes = (size_t)(at - start);
    return true;
}

static tk_status find_place(session *self, size_t *kept_bytes, tk_error *err)
{
    const char *path = self->plan->path;
    const tk_provenance found = tk_provenance_read(path);
    tk_buffer text = {0};
    tk_status status = tk_file_read(path, 64 * TK_MIB, &text, err);
    if (status == TK_OK && text.size > 0 && strcmp(text.data, TK_OBSERVATIONS_HEADER) != 0) {
        if (found.fingerprint == self->result->provenance.fingerprint && count_rows(self, &text, kept_bytes))
            self->result->provenance = found;
        else
            status = tk_fail(err, TK_INVALID,
                             "%s was edited, or is from another model, chip, grid or set of back ends; name another "
                             "file, or pass --restart to replace it",
                             path);
    }
    tk_buffer_free(&text);
    return status;
}

static tk_status open_file(session *self, tk_error *err)
{
    const char *path = self->plan->path;
    TK_TRY(tk_store_make_parents(path, err));
    self->fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    struct stat file;
    if (self->fd < 0 || fstat(self->fd, &file) != 0)
        return tk_fail(err, TK_IO, "cannot write %s: %s", path, strerror(errno));
    if (!S_ISREG(file.st_mode)) return tk_fail(err, TK_INVALID, "%s is not a regular file", path);
    if (flock(self->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return tk_fail(err, TK_BUSY, "another calibration is writing %s", path);

    size_t kept_bytes = 0;
    if (!self->plan->restart) TK_TRY(find_place(self, &kept_bytes, err));
    self->result->resumed_rows = self->result->rows;
    if (ftruncate(self->fd, (off_t)kept_bytes) != 0)
        return tk_fail(err, TK_IO, "cannot write %s: %s", path, strerror(errno));
    if (kept_bytes > 0) return TK_OK;
    return tk_store_append(self->fd, path, TK_OBSERVATIONS_HEADER, strlen(TK_OBSERVATIONS_HEADER), err);
}

static tk_status send(session *self, int backend, tk_shape shape, tk_timed_result *result, tk_error *err)
{
    client *c = &self->clients[backend];
    const int n_ids = TK_MIN(self->plan->n_vocab, COMMON_VOCABULARY);
    for (int i = shape.cached; i < shape.prompt; i++)
        c->prompt[i] = (c->prompt[i] + tk_random_int(&self->random, 1, n_ids - 1)) % n_ids; /* never as it was */
    c->prompt_tokens = shape.prompt;
    self->result->requests[backend]++;

    tk_timed_backend *target = self->plan->backends[backend];
    const int64_t start_ns = tk_now_ns();
    const tk_status status = target->run(target, c->prompt, shape, result, err);
    if (status != TK_OK)
        return tk_fail_within(err, status, "%s, at p %d and g %d", self->plan->specs->items[backend].name, shape.prompt,
                              shape.output);
    tk_learner_learn(&c->wall_time, shape, (tk_latency){.total_ms = (double)(tk_now_ns() - start_ns) / 1e6});
    return TK_OK;
}

/* Box and Muller's transform. The factor stays positive however large the noise. */
static double noise_factor(const tk_route_calibration *plan, size_t row, uint64_t grid)
{
    tk_random random = {
        XXH3_64bits_withSeed((const uint64_t[]){row, grid}, 2 * sizeof(uint64_t), (uint64_t)plan->seed)};
    const double radius = sqrt(-2 * log(1 - tk_random_unit(&random)));
    return fmax(1 + plan->noise_pct / 100 * radius * cos(2 * M_PI * tk_random_unit(&random)), 0.01);
}

static tk_status note_evidence(session *self, const char *evidence, tk_error *err)
{
    tk_provenance *provenance = &self->result->provenance;
    if (strstr(provenance->evidence, evidence)) return TK_OK;
    const size_t used = strlen(provenance->evidence);
    snprintf(provenance->evidence + used, sizeof provenance->evidence - used, "%s%s", used ? "+" : "", evidence);
    return tk_provenance_write(self->plan->path, provenance, err);
}

static tk_status observe(session *self, size_t row, uint64_t grid, tk_error *err)
{
    const int backend = backend_of(self, row);
    const tk_shape shape = shape_of(self, row);
    const client *c = &self->clients[backend];
    tk_timed_result result;
    if (c->prompt_tokens == 0)
        TK_TRY(send(self, backend, (tk_shape){TK_MIN(WARM_UP_TOKENS, shape.prompt), TK_MIN(2, shape.output), 0},
                    &result, err));
    if (c->prompt_tokens < shape.cached || (shape.cached > 0 && self->result->requests[backend] == 1))
        TK_TRY(send(self, backend, (tk_shape){shape.cached, 1, 0}, &result, err));
    TK_TRY(send(self, backend, shape, &result, err));
    if (result.cached_tokens >= 0 && abs(result.cached_tokens - shape.cached) > REUSE_TOLERANCE)
        self->result->not_reused[backend]++;
    TK_TRY(note_evidence(self, result.evidence, err));

    char text[ROW_BYTES];
    size_t size = start_row(self, row, text);
    const double latency_ms = fmax(result.latency_ms * noise_factor(self->plan, row, grid), 1e-4);
    size += (size_t)snprintf(text + size, sizeof text - size, "%.4f\n", latency_ms);
    return tk_store_append(self->fd, self->plan->path, text, size, err);
}

static double seconds_left(const session *self)
{
    double left_ms = 0;
    for (size_t row = self->result->rows; row < self->total; row++) {
        const tk_learner *wall_time = &self->clients[backend_of(self, row)].wall_time;
        if (wall_time->untried) return -1;
        left_ms += tk_learner_predict(wall_time, shape_of(self, row)).total_ms;
    }
    return left_ms / 1e3;
}

/* An estimate walks every row that is left, which takes longer than a simulated row does. */
static void show_progress(session *self)
{
    if (self->left_s < 0 || tk_now_ns() - self->estimated_ns >= ESTIMATE_INTERVAL_NS) {
        self->left_s = seconds_left(self);
        self->estimated_ns = tk_now_ns();
    }
    self->plan->progress(self->plan->context, self->result->rows, self->total, self->left_s);
}

static tk_status make_clients(session *self, tk_error *err)
{
    int longest = 0;
    for (size_t i = 0; i < self->plan->n_shapes; i++) longest = TK_MAX(longest, self->plan->shapes[i].prompt);
    self->clients = tk_calloc((size_t)self->n_backends, sizeof *self->clients);
    for (int b = 0; b < self->n_backends; b++) {
        if (self->clients) self->clients[b].prompt = tk_calloc((size_t)longest, sizeof(int32_t));
        if (!self->clients || !self->clients[b].prompt) return tk_fail_memory(err, "calibrating");
        tk_learner_init(&self->clients[b].wall_time, NULL);
    }
    return TK_OK;
}

tk_status tk_route_calibrate(const tk_route_calibration *calibration, tk_route_calibration_result *out, tk_error *err)
{
    *out = (tk_route_calibration_result){.provenance.fingerprint = fingerprint_of(calibration)};
    session self = {
        .plan = calibration,
        .result = out,
        .fd = -1,
        .left_s = -1,
        .n_backends = calibration->specs->count,
        .total = calibration->n_shapes * (size_t)calibration->specs->count,
        .random = {tk_random_seed()}, /* an upstream may still hold an earlier run's prompts */
    };
    /* So that two grids run with one seed do not share their noise. */
    const uint64_t grid = XXH3_64bits(calibration->shapes, calibration->n_shapes * sizeof *calibration->shapes);
    tk_status status = make_clients(&self, err);
    if (status == TK_OK) status = open_file(&self, err);
    while (status == TK_OK && out->rows < self.total) {
        status = observe(&self, out->rows, grid, err);
        out->rows += status == TK_OK;
        if (status == TK_OK) show_progress(&self);
    }
    if (self.fd >= 0) close(self.fd);
    for (int b = 0; self.clients && b < self.n_backends; b++) tk_free(self.clients[b].prompt);
    tk_free(self.clients);
    return status;
}
