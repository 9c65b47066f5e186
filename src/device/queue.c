#include "device/queue.h"

#include "base/memory.h"
#include "base/thread.h"

enum { AWAKE_NS = 2000000 }; /* a sleeping thread takes tens of microseconds to wake, as long as a small task */

struct tk_queue {
    tk_device *device;
    tk_queue_work *work;
    bool spins;
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    _Atomic(tk_submission *) pending;
    bool stopping; /* under the mutex */

    pthread_mutex_t busy; /* held while the thread may touch a submission */
    atomic_bool is_abandoned;
};

static tk_submission *next_submission(tk_queue *queue)
{
    for (tk_spin spin = {0}; queue->spins && !atomic_load(&queue->pending) && tk_spin_on(&spin, AWAKE_NS, true);)
        continue;
    if (!atomic_load(&queue->pending)) {
        pthread_mutex_lock(&queue->mutex);
        while (!atomic_load(&queue->pending) && !queue->stopping) pthread_cond_wait(&queue->wake, &queue->mutex);
        pthread_mutex_unlock(&queue->mutex);
    }
    return atomic_exchange(&queue->pending, NULL);
}

void tk_queue_step_aside(tk_queue *queue)
{
    pthread_mutex_unlock(&queue->busy);
}

bool tk_queue_step_back(tk_queue *queue)
{
    pthread_mutex_lock(&queue->busy);
    return !atomic_load(&queue->is_abandoned);
}

static void complete(tk_queue *queue, tk_submission *submission)
{
    tk_error err;
    const tk_status status = queue->work(queue->device, submission, &err);
    if (atomic_load(&queue->is_abandoned)) return;
    submission->status = status;
    if (status != TK_OK) submission->error = err;
    submission->done(submission);
}

static void *serve(void *argument)
{
    tk_queue *queue = argument;
    for (tk_submission *submission; (submission = next_submission(queue));) {
        if (tk_queue_step_back(queue)) complete(queue, submission);
        tk_queue_step_aside(queue);
    }
    return NULL;
}

static void release(tk_queue *queue)
{
    pthread_cond_destroy(&queue->wake);
    pthread_mutex_destroy(&queue->mutex);
    pthread_mutex_destroy(&queue->busy);
    tk_free(queue);
}

tk_status tk_queue_create(tk_device *device, tk_queue_work *work, const tk_cores *cores, tk_queue **out, tk_error *err)
{
    *out = NULL;
    tk_queue *queue = tk_calloc(1, sizeof *queue);
    if (!queue) return tk_fail_memory(err, "starting a device");
    queue->device = device;
    queue->work = work;
    queue->spins = cores != NULL;
    pthread_mutex_init(&queue->mutex, NULL);
    pthread_mutex_init(&queue->busy, NULL);
    pthread_cond_init(&queue->wake, NULL);
    const tk_status status = tk_thread_start(&queue->thread, serve, queue, err);
    if (status == TK_OK && cores) tk_thread_confine(queue->thread, cores);
    if (status == TK_OK)
        *out = queue;
    else
        release(queue);
    return status;
}

void tk_queue_destroy(tk_queue *queue)
{
    if (!queue) return;
    pthread_mutex_lock(&queue->mutex);
    queue->stopping = true;
    pthread_cond_signal(&queue->wake);
    pthread_mutex_unlock(&queue->mutex);
    pthread_join(queue->thread, NULL);
    release(queue);
}

void tk_queue_submit(tk_queue *queue, tk_submission *submission)
{
    pthread_mutex_lock(&queue->mutex);
    atomic_store(&queue->pending, submission);
    pthread_cond_signal(&queue->wake);
    pthread_mutex_unlock(&queue->mutex);
}

void tk_queue_abandon(tk_queue *queue)
{
    atomic_store(&queue->is_abandoned, true);
    pthread_mutex_lock(&queue->busy);
    pthread_mutex_unlock(&queue->busy);
}
