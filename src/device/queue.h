/* A thread that takes a device's submissions, so that a blocking way of doing them looks asynchronous. */
#ifndef TK_QUEUE_H
#define TK_QUEUE_H

#include "device/device.h"

typedef struct tk_queue tk_queue;

/* Does the submission and calls its `done`. */
typedef void tk_queue_work(tk_device *device, tk_submission *submission);

/* On `cores` of its own the thread stays awake between submissions that follow closely. `cores` may be NULL. */
tk_status tk_queue_create(tk_device *device, tk_queue_work *work, const tk_cores *cores, tk_queue **out, tk_error *err);
void tk_queue_destroy(tk_queue *queue);

void tk_queue_submit(tk_queue *queue, tk_submission *submission);

#endif
