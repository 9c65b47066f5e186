/* The runtime's life, and the line in which models wait for the devices. */
#include "base/memory.h"
#include "base/thread.h"
#include "runtime/internal.h"

enum { CANCEL_POLL_NS = 50000000 };

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER; /* over `real`, and the last release of it */
static tk_runtime *real;

static void destroy(tk_runtime *runtime)
{
    if (runtime->methods->close) runtime->methods->close(runtime);
    tk_executor_destroy(runtime->executor);
    tk_ledger_free(&runtime->ledger);
    pthread_cond_destroy(&runtime->turn_ended);
    pthread_mutex_destroy(&runtime->mutex);
    tk_free(runtime);
}

static tk_status create(const tk_runtime_methods *methods, const tk_machine *machine, tk_runtime **out, tk_error *err)
{
    tk_runtime *runtime = tk_calloc(1, methods->size_bytes);
    if (!runtime) return tk_fail_memory(err, "starting the devices");
    runtime->methods = methods;
    runtime->machine = *machine;
    tk_ledger_init(&runtime->ledger);
    pthread_mutex_init(&runtime->mutex, NULL);
    tk_condition_init(&runtime->turn_ended);
    TAILQ_INIT(&runtime->turns);
    tk_status status = tk_executor_create(&runtime->executor, err);
    if (status == TK_OK && methods->open) status = methods->open(runtime, err);
    if (status == TK_OK)
        *out = runtime;
    else
        destroy(runtime);
    return status;
}

tk_status tk_runtime_open(const tk_machine *machine, tk_runtime **out, tk_error *err)
{
    static const tk_runtime_methods *const implementations[] = {
        [TK_MEASURED] = &tk_real_runtime, [TK_EMULATED] = &tk_emulated_runtime, [TK_SIMULATED] = &tk_simulated_runtime};
    tk_runtime *made = NULL, **place = machine->evidence == TK_MEASURED ? &real : &made;
    pthread_mutex_lock(&opening);
    const tk_status status = *place ? TK_OK : create(implementations[machine->evidence], machine, place, err);
    *out = *place;
    if (*out) (*out)->holders++;
    pthread_mutex_unlock(&opening);
    return status;
}

void tk_runtime_release(tk_runtime *runtime)
{
    if (!runtime) return;
    pthread_mutex_lock(&opening);
    if (--runtime->holders == 0) {
        if (runtime == real) real = NULL;
        destroy(runtime);
    }
    pthread_mutex_unlock(&opening);
}

tk_ledger *tk_runtime_ledger(tk_runtime *runtime)
{
    return &runtime->ledger;
}

double tk_runtime_now_s(tk_runtime *runtime)
{
    return runtime->methods->now_s(runtime);
}

double tk_runtime_lateness(tk_runtime *runtime)
{
    return runtime->methods->lateness ? runtime->methods->lateness(runtime) : 0;
}

/* A plain mutex would let a model that is decoding take the devices back before another had woken. */
tk_status tk_runtime_begin_turn(tk_runtime *runtime, tk_runtime_turn *turn, const atomic_bool *cancel, tk_error *err)
{
    pthread_mutex_lock(&runtime->mutex);
    TAILQ_INSERT_TAIL(&runtime->turns, turn, link);
    while (TAILQ_FIRST(&runtime->turns) != turn && !(cancel && atomic_load(cancel)))
        tk_condition_wait_until(&runtime->turn_ended, &runtime->mutex, tk_now_ns() + CANCEL_POLL_NS);
    const bool is_first = TAILQ_FIRST(&runtime->turns) == turn;
    if (!is_first) TAILQ_REMOVE(&runtime->turns, turn, link);
    pthread_mutex_unlock(&runtime->mutex);
    return is_first ? TK_OK : tk_fail(err, TK_CANCELLED, "cancelled");
}

void tk_runtime_end_turn(tk_runtime *runtime, tk_runtime_turn *turn)
{
    pthread_mutex_lock(&runtime->mutex);
    TAILQ_REMOVE(&runtime->turns, turn, link);
    pthread_cond_broadcast(&runtime->turn_ended);
    pthread_mutex_unlock(&runtime->mutex);
}
