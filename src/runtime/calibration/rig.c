#include "runtime/calibration/rig.h"

#include <limits.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/thread.h"
#include "runtime/internal.h"

enum {
    FEWEST_STREAMED = 32, /* 136 MiB at 8 bits, for a CPU that does not say how large its cache is */
    CACHES_STREAMED = 4,
    HEAD_DIM = 96, /* between the usual 64 and 128, whose rates differ by the share that softmax takes */
    N_HEADS = 16,
    N_KV_HEADS = 4,
    POLL_NS = 50000000,
    PATIENCE = 20, /* as the executor: a device hangs after this many times its estimate, and GRACE_S more */
    GRACE_S = 2,
};

static int streamed_matrices(const tk_machine *machine, tk_type type)
{
    if (machine->evidence != TK_MEASURED) return 2 * TK_MAX_DEVICES; /* a paced device has no cache */
    const long cache_bytes = TK_MAX(sysconf(_SC_LEVEL3_CACHE_SIZE), 0);
    const size_t count = CACHES_STREAMED * (size_t)cache_bytes / (TK_RIG_WIDTH * tk_type_row_bytes(type, TK_RIG_WIDTH));
    return (int)TK_MIN(TK_MAX(count, FEWEST_STREAMED), TK_RIG_MOST_STREAMED);
}

static void add_op(tk_rig *rig, tk_op_kind kind, tk_slot out, tk_slot in, tk_slot other)
{
    tk_op *op = &rig->ops[rig->model.n_ops++];
    *op = tk_op_make(rig->model.slot_widths, kind, "calibration", out, in, other);
    if (kind == TK_OP_MATMUL) op->matrix = rig->model.n_matrices++;
    if (kind == TK_OP_NORM) op->vector = rig->gains;
    op->vector_floats = op->norm_width = TK_RIG_WIDTH;
}

static void add_matmuls(tk_rig *rig, tk_type type, int count)
{
    for (int i = 0; i < count; i++) {
        rig->types[rig->model.n_matrices] = type;
        rig->matrices[rig->model.n_matrices] = (tk_matrix){.type = type, .k = TK_RIG_WIDTH, .n = TK_RIG_WIDTH};
        add_op(rig, TK_OP_MATMUL, TK_SLOT_GATE, TK_SLOT_NORMED, TK_SLOT_NORMED);
    }
}

static void describe_model(tk_rig *rig, tk_type reference, unsigned types)
{
    tk_model *model = &rig->model;
    *model = (tk_model){.architecture = "calibration",
                        .n_layers = 1,
                        .norm_epsilon = 1e-6F,
                        .layers = &rig->layer,
                        .ops = rig->ops,
                        .matrices = rig->matrices,
                        .ropes = {{.dims = HEAD_DIM}},
                        .n_ropes = 1};
    rig->layer = (tk_layer){.n_heads = N_HEADS, .n_kv_heads = N_KV_HEADS, .head_dim = HEAD_DIM};
    tk_model_set_cache_type(model, false);
    for (int slot = 0; slot < TK_SLOT_COUNT; slot++) model->slot_widths[slot] = TK_RIG_WIDTH;
    model->slot_widths[TK_SLOT_QUERY] = model->slot_widths[TK_SLOT_ATTENDED] = N_HEADS * HEAD_DIM;

    rig->n_streamed = streamed_matrices(rig->machine, reference);
    add_matmuls(rig, reference, rig->n_streamed);
    for (int type = 0; type < TK_TYPE_COUNT; type++) {
        rig->first_op_of[type] = model->n_ops;
        if (types >> type & 1) add_matmuls(rig, (tk_type)type, TK_RIG_MATRICES_OF_TYPE);
    }
    rig->narrow_op = model->n_ops;
    add_matmuls(rig, reference, 1);
    rig->matrices[model->n_matrices - 1].k = TK_RIG_NARROW_K;
    rig->first_row_op = model->n_ops;
    add_op(rig, TK_OP_ADD, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL, TK_SLOT_BRANCH);
    add_op(rig, TK_OP_NORM, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL);
    add_op(rig, TK_OP_ROPE, TK_SLOT_QUERY, TK_SLOT_QUERY, TK_SLOT_QUERY);
    add_op(rig, TK_OP_SWIGLU, TK_SLOT_GATE, TK_SLOT_GATE, TK_SLOT_UP);
    add_op(rig, TK_OP_NORM, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL);
    rig->attention_op = model->n_ops;
    add_op(rig, TK_OP_ATTENTION, TK_SLOT_ATTENDED, TK_SLOT_QUERY, TK_SLOT_QUERY);
}

static size_t kv_bytes(const tk_rig *rig)
{
    return TK_COUNT(rig->pages) * rig->model.kv.page_bytes;
}

tk_status tk_rig_load(tk_rig *rig, tk_binding *binding, tk_type reference, unsigned types, tk_error *err)
{
    const tk_machine *machine = rig->machine = binding->machine;
    rig->binding = binding;
    describe_model(rig, reference, types);
    rig->kv = tk_map(kv_bytes(rig), true);
    if (!rig->kv) return tk_fail_memory(err, "calibrating");
    memset(rig->kv, 0, kv_bytes(rig));
    for (size_t i = 0; i < TK_COUNT(rig->pages); i++)
        rig->pages[i] = rig->kv + i * kv_bytes(rig) / TK_COUNT(rig->pages);
    rig->has_meter =
        machine->evidence == TK_MEASURED && tk_energy_meter_open(&rig->meter, "", tk_runtime_now_s(binding->runtime));

    const tk_setup setup = {&rig->model, rig->types, TK_RIG_ROWS * machine->profile.n_devices, .n_copies = 1};
    tk_binding_grant(binding, &setup, SIZE_MAX);
    TK_TRY(tk_binding_load(binding, &setup, NULL, err));
    /* Pages that are only ever read would all be one page of zeros, and stay in cache. */
    if (binding->host) memset(binding->host->working_memory, 0, binding->host->size.working_bytes);
    return TK_OK;
}

void tk_rig_free(tk_rig *rig)
{
    tk_unmap(rig->kv, kv_bytes(rig));
}

void tk_trial_begin(tk_trial *trial, const tk_rig *rig, int device, int rows, int depth)
{
    *trial = (tk_trial){.device = device, .span = {rig->pages, rig->tokens, .depth = depth, .length = rows}};
    trial->batch = (tk_micro_batch){&trial->span, 1, .n_rows = rows, .first_row = device * TK_RIG_ROWS};
}

tk_work *tk_trial_add(tk_trial *trial, const tk_rig *rig, int op)
{
    tk_work *work = &trial->work[trial->n_work++];
    *work = tk_whole_work(&rig->model, &trial->batch, op);
    trial->in_submission = rig->machine->profile.devices[trial->device].matmul_only ? 1 : trial->n_work;
    return work;
}

tk_cost tk_trial_cost(const tk_trial *trial, const tk_rig *rig, const tk_profile *profile)
{
    const tk_costs costs = {profile, &rig->model, rig->types, NULL};
    int configuration = tk_range_size(trial->work[0].k);
    tk_cost total = {0};
    for (int i = 0; i < trial->n_work; i += trial->in_submission) {
        const tk_cost cost =
            tk_submission_cost(&costs, trial->device, &trial->work[i], trial->in_submission, &configuration);
        total.seconds += cost.seconds;
        total.bytes += cost.bytes;
    }
    return total;
}

typedef struct race race;

/* One trial as it runs. An untimed submission goes first, which wakes the device and sets it up for the first K. */
typedef struct {
    race *race;
    tk_trial *trial;
    tk_work primer;
    tk_submission submission;
    bool is_running;
    int next_work, n_ended; /* next_work is -1 during the primer */
    double start_s, end_s, submitted_s;
} runner;

struct race {
    tk_binding *binding;
    const tk_machine *machine;
    runner runners[TK_MAX_DEVICES];
    int n_runners;
    double until_s;
    pthread_mutex_t mutex;
    pthread_cond_t stopped;
    bool is_over;
    tk_status status;
    int failed_device;
    tk_error *err;
};

/* Notes that the runner's submission has ended, and fills in the next if there is to be one. */
static bool advance(runner *r, double now_s)
{
    race *h = r->race;
    if (h->is_over) return r->is_running = false;
    if (r->next_work < 0) r->start_s = now_s;
    if (r->next_work == r->trial->n_work) {
        r->n_ended++;
        r->end_s = now_s;
        h->is_over = now_s >= h->until_s;
        for (int i = 0; i < h->n_runners; i++) h->is_over &= h->runners[i].n_ended > 0;
        if (h->is_over) return r->is_running = false;
    }
    if (r->next_work < 0 || r->next_work == r->trial->n_work) r->next_work = 0;
    r->submitted_s = now_s;
    r->submission.work = &r->trial->work[r->next_work];
    r->submission.n_work = r->trial->in_submission;
    r->next_work += r->trial->in_submission;
    return true;
}

static void simulate(tk_rig *rig, race *h, tk_chip *chip)
{
    const tk_costs costs = {chip->profile, &rig->model, rig->types, NULL};
    chip->turbo_joules = chip->profile->turbo_joules; /* as after a rest, which costs nothing here */
    for (runner *r = h->runners; r < h->runners + h->n_runners; r++)
        tk_chip_start(chip, &costs, r->trial->device, &r->primer, 1);
    for (double event_s; isfinite(event_s = tk_chip_next_event_s(chip));) {
        tk_chip_advance(chip, event_s);
        for (runner *r = h->runners; r < h->runners + h->n_runners; r++)
            if (r->is_running && !tk_chip_is_busy(chip, r->trial->device) && advance(r, chip->now_s))
                tk_chip_start(chip, &costs, r->trial->device, r->submission.work, r->submission.n_work);
    }
}

static tk_device *device_of(const runner *r)
{
    return r->race->binding->devices[r->trial->device];
}

/* A device without a thread is left to wait_for_all(). */
static void submit(runner *r)
{
    tk_device *device = device_of(r);
    if (device->methods->submit) device->methods->submit(device, &r->submission);
}

static void fail(runner *r, tk_status status, const char *why)
{
    race *h = r->race;
    h->is_over = true;
    if (h->status != TK_OK) return; /* the first failure is the cause: a hung job may still end in an error */
    h->failed_device = r->trial->device;
    h->status = tk_fail(h->err, status, "the %s failed: %s", h->machine->profile.devices[r->trial->device].name, why);
}

/* As in the executor, the thread that ends one submission makes the next. */
static void submit_next(tk_submission *submission)
{
    runner *r = submission->context;
    race *h = r->race;
    pthread_mutex_lock(&h->mutex);
    if (submission->status != TK_OK) fail(r, submission->status, submission->error.message);
    if (advance(r, tk_runtime_now_s(h->binding->runtime)))
        submit(r);
    else
        pthread_cond_signal(&h->stopped);
    pthread_mutex_unlock(&h->mutex);
}

/* The others go on for as long as one has not ended, so a device that hangs is the one with the oldest submission. */
static runner *longest_running(race *h)
{
    runner *oldest = NULL;
    for (runner *r = h->runners; r < h->runners + h->n_runners; r++)
        if (r->is_running && (!oldest || r->submitted_s < oldest->submitted_s)) oldest = r;
    return oldest;
}

static void wait_for_all(tk_rig *rig, race *h, bool reads_power, int most_polls)
{
    int polls_left = most_polls;
    for (runner *r; (r = longest_running(h));) {
        tk_device *device = device_of(r);
        if (device->methods->submit && tk_condition_wait_until(&h->stopped, &h->mutex, tk_now_ns() + POLL_NS)) continue;
        const bool hangs = device->methods->abandon && r == longest_running(h) && polls_left-- < 0;
        if (hangs) fail(r, TK_IO, "it did not finish a job in time");
        pthread_mutex_unlock(&h->mutex);
        if (hangs) device->methods->abandon(device);
        if (!device->methods->submit) {
            r->submission.status = device->methods->run(device, &r->submission, &r->submission.error);
            submit_next(&r->submission);
        }
        if (reads_power) tk_rig_joules(rig);
        pthread_mutex_lock(&h->mutex);
        if (hangs) r->is_running = false;
        if (hangs) polls_left = most_polls;
    }
}

static void execute(tk_rig *rig, race *h, double least_s)
{
    double expected_s = 0;
    pthread_mutex_init(&h->mutex, NULL);
    tk_condition_init(&h->stopped);
    pthread_mutex_lock(&h->mutex);
    for (runner *r = h->runners; r < h->runners + h->n_runners; r++) {
        expected_s += tk_trial_cost(r->trial, rig, &h->machine->profile).seconds;
        submit(r);
    }
    const double patience_s = GRACE_S + (least_s + PATIENCE * expected_s) * h->machine->stretch;
    wait_for_all(rig, h, least_s > 0, (int)fmin(patience_s * 1e9 / POLL_NS, INT_MAX));
    pthread_mutex_unlock(&h->mutex);
    pthread_cond_destroy(&h->stopped);
    pthread_mutex_destroy(&h->mutex);
}

/* A device has no copy of a matrix that it declined. */
static tk_status check_taken(tk_rig *rig, const tk_trial *trial, tk_error *err)
{
    for (const tk_work *work = trial->work; work < trial->work + trial->n_work; work++) {
        const int device = work->kind == TK_WORK_COMPUTE ? trial->device : work->accelerator;
        if (!(rig->binding->declined[work->op] >> device & 1)) continue;
        rig->failed_device = device;
        return tk_fail(err, TK_NO_MEMORY, "the %s has no room for calibration's matrices",
                       rig->machine->profile.devices[device].name);
    }
    return TK_OK;
}

tk_status tk_rig_run(tk_rig *rig, tk_trial *const *trials, int n_trials, double least_s, tk_error *err)
{
    for (int i = 0; i < n_trials; i++) TK_TRY(check_taken(rig, trials[i], err));
    tk_runtime *runtime = rig->binding->runtime;
    tk_runtime_turn turn;
    TK_TRY(tk_runtime_begin_turn(runtime, &turn, NULL, err));
    race h = {rig->binding, rig->machine, .n_runners = n_trials, .until_s = tk_runtime_now_s(runtime) + least_s,
              .err = err};
    for (int i = 0; i < n_trials; i++) {
        runner *r = &h.runners[i];
        *r = (runner){&h, trials[i], trials[i]->work[0], .is_running = true, .next_work = -1};
        r->primer.m.end = 1;
        const tk_device_profile *device = &h.machine->profile.devices[trials[i]->device];
        if (!device->fixed_shapes) r->primer.n.end = TK_MIN(r->primer.n.end, TK_MAX(TK_COLUMN_STEP, device->n_step));
        r->submission = (tk_submission){&r->primer, 1, .done = submit_next, .context = r};
    }
    if (tk_runtime_simulated_chip(runtime))
        simulate(rig, &h, tk_runtime_simulated_chip(runtime));
    else
        execute(rig, &h, least_s);
    tk_runtime_end_turn(runtime, &turn);
    if (h.status != TK_OK) rig->failed_device = h.failed_device;
    for (const runner *r = h.runners; h.status == TK_OK && r < h.runners + n_trials; r++)
        if (r->trial->n_samples < TK_MOST_ROUNDS)
            r->trial->samples_s[r->trial->n_samples++] = (r->end_s - r->start_s) / r->n_ended;
    return h.status;
}

void tk_rig_rest(tk_rig *rig, double seconds)
{
    tk_runtime *runtime = rig->binding->runtime;
    const double until_s = tk_runtime_now_s(runtime) + seconds;
    if (tk_runtime_simulated_chip(runtime)) tk_chip_advance(tk_runtime_simulated_chip(runtime), until_s);
    while (tk_runtime_now_s(runtime) < until_s) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        tk_rig_joules(rig);
    }
}

double tk_rig_joules(tk_rig *rig)
{
    tk_runtime *runtime = rig->binding->runtime;
    if (runtime->methods->joules) return runtime->methods->joules(runtime);
    return rig->has_meter ? tk_energy_meter_read(&rig->meter, tk_runtime_now_s(runtime)) : 0;
}
