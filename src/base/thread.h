/* Background threads, and waits that end by the monotonic clock. */
#ifndef TK_THREAD_H
#define TK_THREAD_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* The thread blocks every signal, so that signals reach the program's own threads. */
tk_status tk_thread_start(pthread_t *thread, void *(*run)(void *), void *argument, tk_error *err);

/* Initialises a condition that tk_condition_wait_until() can use. */
void tk_condition_init(pthread_cond_t *condition);

/* False once tk_now_ns() has reached the deadline. */
bool tk_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline_ns);

#endif
