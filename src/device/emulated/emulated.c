#include "device/emulated/emulated.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/memory.h"
#include "base/thread.h"
#include "device/cpu/cpu.h"
#include "device/thread.h"

#define HEADROOM 2.0 /* for a busy host, and for shapes on which it is slower than its estimate */

struct tk_emulator {
    double stretch;
    int64_t origin_ns;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    tk_chip chip;
    double busy_s, late_s;
};

typedef struct {
    tk_device device;
    tk_emulator *emulator;
    int index;
    tk_device *arithmetic;
    tk_device_thread *thread;
    tk_costs costs;

    long submissions_until_fault; /* 0 for none */
    bool fault_is_hang;

    /* Under the emulator's mutex. */
    double started_s;
    bool is_abandoned;
} emulated;

tk_status tk_emulator_create(const tk_profile *profile, double stretch, tk_emulator **out, tk_error *err)
{
    tk_emulator *emulator = *out = tk_calloc(1, sizeof *emulator);
    if (!emulator) return tk_fail_memory(err, "starting the emulation");
    emulator->stretch = stretch;
    emulator->origin_ns = tk_now_ns();
    emulator->chip = tk_chip_rested(profile);
    pthread_mutex_init(&emulator->mutex, NULL);
    tk_condition_init(&emulator->changed);
    return TK_OK;
}

void tk_emulator_destroy(tk_emulator *emulator)
{
    if (!emulator) return;
    pthread_cond_destroy(&emulator->changed);
    pthread_mutex_destroy(&emulator->mutex);
    tk_free(emulator);
}

static void catch_up(tk_emulator *emulator)
{
    tk_chip_advance(&emulator->chip, (double)(tk_now_ns() - emulator->origin_ns) * 1e-9 / emulator->stretch);
}

tk_chip tk_emulator_chip(tk_emulator *emulator)
{
    pthread_mutex_lock(&emulator->mutex);
    catch_up(emulator);
    const tk_chip chip = emulator->chip;
    pthread_mutex_unlock(&emulator->mutex);
    return chip;
}

double tk_emulator_lateness(tk_emulator *emulator)
{
    pthread_mutex_lock(&emulator->mutex);
    const double share = emulator->busy_s > 0 ? emulator->late_s / emulator->busy_s : 0;
    pthread_mutex_unlock(&emulator->mutex);
    return share;
}

double tk_emulator_stretch_for(const tk_profile *profile, unsigned devices, const tk_device_profile *host)
{
    double ratio = 0;
    for (int d = 0; d < profile->n_devices; d++) {
        if (!(devices >> d & 1)) continue;
        const tk_device_profile *device = &profile->devices[d];
        ratio = fmax(ratio, device->rates[TK_Q8_0].gmac_per_s / host->rates[TK_Q8_0].gmac_per_s);
        ratio = fmax(ratio, device->rates[TK_AWQ128].gmac_per_s / host->rates[TK_AWQ128].gmac_per_s);
        ratio = fmax(ratio, device->gb_per_s / host->gb_per_s);
        ratio = fmax(ratio, device->attention_gmac_per_s / host->attention_gmac_per_s);
    }
    return ceil(fmax(1, HEADROOM * ratio));
}

/* The chip starts on it at once, so the time that the thread takes to wake is hidden. */
static void submit(tk_device *device, tk_submission *submission)
{
    emulated *self = (emulated *)device;
    tk_emulator *emulator = self->emulator;
    pthread_mutex_lock(&emulator->mutex);
    catch_up(emulator);
    tk_chip_start(&emulator->chip, &self->costs, self->index, submission->work, submission->n_work);
    self->started_s = emulator->chip.now_s;
    pthread_cond_broadcast(&emulator->changed);
    pthread_mutex_unlock(&emulator->mutex);
    tk_device_thread_submit(self->thread, submission);
}

/* Under the mutex. Another device's start or end changes this one's speed, so the end is looked up again after each. */
static void wait_for_chip(emulated *self, const tk_submission *submission, bool has_failed, bool hangs)
{
    enum { CANCEL_POLL_NS = 50000000 };
    tk_emulator *emulator = self->emulator;
    while (hangs && !self->is_abandoned) pthread_cond_wait(&emulator->changed, &emulator->mutex);
    for (catch_up(emulator); tk_chip_is_busy(&emulator->chip, self->index); catch_up(emulator)) {
        if (self->is_abandoned || has_failed || (submission->cancel && atomic_load(submission->cancel))) {
            tk_chip_stop(&emulator->chip, self->index);
            return;
        }
        const double event_ns = tk_chip_next_event_s(&emulator->chip) * emulator->stretch * 1e9;
        const int64_t poll_ns = tk_now_ns() + CANCEL_POLL_NS;
        tk_condition_wait_until(&emulator->changed, &emulator->mutex,
                                TK_MIN(poll_ns, emulator->origin_ns + (int64_t)ceil(event_ns)));
    }
    if (has_failed) return; /* a hang's wait is not the host's lateness */
    const double ended_s = emulator->chip.devices[self->index].ended_s;
    emulator->busy_s += ended_s - self->started_s;
    emulator->late_s += emulator->chip.now_s - ended_s;
}

static tk_status compute(tk_device *arithmetic, const tk_submission *submission, tk_error *err)
{
    const tk_submission untimed = {submission->work, submission->n_work, .cancel = submission->cancel};
    return arithmetic->methods->run(arithmetic, &untimed, err);
}

static tk_status run(tk_device *device, const tk_submission *submission, tk_error *err)
{
    emulated *self = (emulated *)device;
    const bool is_faulty = self->submissions_until_fault && --self->submissions_until_fault == 0;
    const tk_status status = is_faulty ? tk_fail(err, TK_IO, "the job failed, as TROIKA_EMULATE_FAULT asks")
                                       : compute(self->arithmetic, submission, err);

    prctl(PR_SET_TIMERSLACK, 1000); /* the default lets each wait run 50 us over */
    pthread_mutex_lock(&self->emulator->mutex);
    wait_for_chip(self, submission, status != TK_OK, is_faulty && self->fault_is_hang);
    pthread_cond_broadcast(&self->emulator->changed);
    pthread_mutex_unlock(&self->emulator->mutex);
    return status;
}

static void abandon(tk_device *device)
{
    emulated *self = (emulated *)device;
    pthread_mutex_lock(&self->emulator->mutex);
    self->is_abandoned = true;
    pthread_cond_broadcast(&self->emulator->changed);
    pthread_mutex_unlock(&self->emulator->mutex);
    tk_device_thread_abandon(self->thread);
}

static size_t memory_needed(const tk_device *device, const tk_setup *setup)
{
    const tk_device *arithmetic = ((const emulated *)device)->arithmetic;
    return arithmetic->methods->memory_needed(arithmetic, setup);
}

static tk_status prepare(tk_device *device, const tk_host *host, tk_error *err)
{
    emulated *self = (emulated *)device;
    self->costs = (tk_costs){self->emulator->chip.profile, host->setup.model, host->setup.types, NULL};
    return self->arithmetic->methods->prepare(self->arithmetic, host, err);
}

static void destroy(tk_device *device)
{
    emulated *self = (emulated *)device;
    tk_device_thread_destroy(self->thread);
    if (self->arithmetic) self->arithmetic->methods->destroy(self->arithmetic);
    tk_free(self);
}

/* A fault that could never happen is refused, or a run that met none would seem to have survived it. */
static tk_status read_fault(emulated *self, tk_error *err)
{
    const char *fault = getenv("TROIKA_EMULATE_FAULT");
    if (!fault || !*fault) return TK_OK;
    const tk_profile *profile = self->emulator->chip.profile;
    for (int d = 0; d < profile->n_devices; d++) {
        const size_t size = strlen(profile->devices[d].name);
        if (strncmp(fault, profile->devices[d].name, size) != 0) continue;
        const bool is_hang = strncmp(fault + size, ":hang:", 6) == 0;
        if (!is_hang && strncmp(fault + size, ":error:", 7) != 0) continue;
        char *end;
        const long job = strtol(strchr(fault + size + 1, ':') + 1, &end, 10);
        if (job < 1 || *end) break;
        self->fault_is_hang = is_hang;
        self->submissions_until_fault = d == self->index ? job : 0;
        return TK_OK;
    }
    return tk_fail(
        err, TK_UNSUPPORTED,
        "TROIKA_EMULATE_FAULT is \"%s\": want DEVICE:error:N or DEVICE:hang:N, for a device of %s and N from 1", fault,
        profile->name);
}

tk_status tk_emulated_create(tk_emulator *emulator, int index, const tk_cores *cores, const tk_kernels *kernels,
                             tk_device **out, tk_error *err)
{
    static const tk_device_methods methods = {memory_needed, prepare, submit, .abandon = abandon, .destroy = destroy};
    *out = NULL;
    emulated *self = tk_calloc(1, sizeof *self);
    if (!self) return tk_fail_memory(err, "starting the emulation");
    *self = (emulated){.device = {&methods}, .emulator = emulator, .index = index};
    tk_status status = read_fault(self, err);
    if (status == TK_OK) status = tk_cpu_create(cores, NULL, kernels, false, &self->arithmetic, err);
    if (status == TK_OK) status = tk_device_thread_create(&self->device, run, NULL, &self->thread, err);
    if (status == TK_OK)
        *out = &self->device;
    else
        destroy(&self->device);
    return status;
}
