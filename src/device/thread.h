/* A thread that takes a device's submissions, so that a blocking way of doing them looks asynchronous. */
#ifndef TK_DEVICE_THREAD_H
#define TK_DEVICE_THREAD_H

#include "device/device.h"

typedef struct tk_device_thread tk_device_thread;

/* Does the submission. The thread then gives it the result, and calls its `done`. */
typedef tk_status tk_device_thread_work(tk_device *device, const tk_submission *submission, tk_error *err);

/* On `cores` of its own the thread stays awake between submissions that follow closely. `cores` may be NULL. */
tk_status tk_device_thread_create(tk_device *device, tk_device_thread_work *work, const tk_cores *cores,
                                  tk_device_thread **out, tk_error *err);
void tk_device_thread_destroy(tk_device_thread *thread);

void tk_device_thread_submit(tk_device_thread *thread, tk_submission *submission);

/* Returns once the work in hand has ended, or is in a blocking call. No submission is touched after that. */
void tk_device_thread_abandon(tk_device_thread *thread);

/* The work may put these around a call that can block, and that touches only the device's own memory. If the second
 * gives false, the thread has been abandoned meanwhile, and the work must return at once. */
void tk_device_thread_begin_blocking(tk_device_thread *thread);
bool tk_device_thread_end_blocking(tk_device_thread *thread);

#endif
