/* A thread that takes a device's submissions, so that a blocking way of doing them looks asynchronous. */
#ifndef TK_QUEUE_H
#define TK_QUEUE_H

#include "device/device.h"

typedef struct tk_queue tk_queue;

/* Does the submission. The queue then gives it the result, and calls its `done`. */
typedef tk_status tk_queue_work(tk_device *device, const tk_submission *submission, tk_error *err);

/* On `cores` of its own the thread stays awake between submissions that follow closely. `cores` may be NULL. */
tk_status tk_queue_create(tk_device *device, tk_queue_work *work, const tk_cores *cores, tk_queue **out, tk_error *err);
void tk_queue_destroy(tk_queue *queue);

void tk_queue_submit(tk_queue *queue, tk_submission *submission);

/* Returns once the work in hand has ended or stepped aside. No submission is touched after that. */
void tk_queue_abandon(tk_queue *queue);

/* The work may put these around a call that can block, and that touches only the device's own memory. If the second
 * gives false, the queue has been abandoned meanwhile, and the work must return at once. */
void tk_queue_step_aside(tk_queue *queue);
bool tk_queue_step_back(tk_queue *queue);

#endif
