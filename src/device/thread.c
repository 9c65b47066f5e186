#include "device/thread.h"

#include "base/memory.h"
#include "base/thread.h"

enum { AWAKE_NS = 2000000 }; /* a sleeping thread takes tens of microseconds to wake, as long as a small task */

struct tk_device_thread {
    tk_device *device;
    tk_device_thread_work *work;
    bool spins;
    pthread_t id;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    _Atomic(tk_submission *) pending;
    bool stopping; /* under the mutex */

    pthread_mutex_t busy; /* held while the thread may touch a submission */
    atomic_bool is_abandoned;
};

static tk_submission *next_submission(tk_device_thread *thread)
{
    for (tk_spin spin = {0}; thread->spins && !atomic_load(&thread->pending) && tk_spin_on(&spin, AWAKE_NS, true);)
        continue;
    if (!atomic_load(&thread->pending)) {
        pthread_mutex_lock(&thread->mutex);
        while (!atomic_load(&thread->pending) && !thread->stopping) pthread_cond_wait(&thread->wake, &thread->mutex);
        pthread_mutex_unlock(&thread->mutex);
    }
    return atomic_exchange(&thread->pending, NULL);
}

void tk_device_thread_begin_blocking(tk_device_thread *thread)
{
    pthread_mutex_unlock(&thread->busy);
}

bool tk_device_thread_end_blocking(tk_device_thread *thread)
{
    pthread_mutex_lock(&thread->busy);
    return !atomic_load(&thread->is_abandoned);
}

static void complete(tk_device_thread *thread, tk_submission *submission)
{
    tk_error err;
    const tk_status status = thread->work(thread->device, submission, &err);
    if (atomic_load(&thread->is_abandoned)) return;
    submission->status = status;
    if (status != TK_OK) submission->error = err;
    submission->done(submission);
}

static void *serve(void *argument)
{
    tk_device_thread *thread = argument;
    for (tk_submission *submission; (submission = next_submission(thread));) {
        if (tk_device_thread_end_blocking(thread)) complete(thread, submission);
        tk_device_thread_begin_blocking(thread);
    }
    return NULL;
}

static void release(tk_device_thread *thread)
{
    pthread_cond_destroy(&thread->wake);
    pthread_mutex_destroy(&thread->mutex);
    pthread_mutex_destroy(&thread->busy);
    tk_free(thread);
}

tk_status tk_device_thread_create(tk_device *device, tk_device_thread_work *work, const tk_cores *cores,
                                  tk_device_thread **out, tk_error *err)
{
    *out = NULL;
    tk_device_thread *thread = tk_calloc(1, sizeof *thread);
    if (!thread) return tk_fail_memory(err, "starting a device");
    thread->device = device;
    thread->work = work;
    thread->spins = cores != NULL;
    pthread_mutex_init(&thread->mutex, NULL);
    pthread_mutex_init(&thread->busy, NULL);
    pthread_cond_init(&thread->wake, NULL);
    const tk_status status = tk_thread_start(&thread->id, serve, thread, err);
    if (status == TK_OK && cores) tk_thread_confine(thread->id, cores);
    if (status == TK_OK)
        *out = thread;
    else
        release(thread);
    return status;
}

void tk_device_thread_destroy(tk_device_thread *thread)
{
    if (!thread) return;
    pthread_mutex_lock(&thread->mutex);
    thread->stopping = true;
    pthread_cond_signal(&thread->wake);
    pthread_mutex_unlock(&thread->mutex);
    pthread_join(thread->id, NULL);
    release(thread);
}

void tk_device_thread_submit(tk_device_thread *thread, tk_submission *submission)
{
    pthread_mutex_lock(&thread->mutex);
    atomic_store(&thread->pending, submission);
    pthread_cond_signal(&thread->wake);
    pthread_mutex_unlock(&thread->mutex);
}

void tk_device_thread_abandon(tk_device_thread *thread)
{
    atomic_store(&thread->is_abandoned, true);
    pthread_mutex_lock(&thread->busy);
    pthread_mutex_unlock(&thread->busy);
}
