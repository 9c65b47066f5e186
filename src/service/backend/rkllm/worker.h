/* The process that holds the NPU's lock and runs RKLLM. */
#ifndef TK_RKLLM_WORKER_H
#define TK_RKLLM_WORKER_H

#include "service/backend/rkllm/message.h"

/* Loads the model and answers messages, until it is told to quit, the socket closes or a call fails. The process must
 * end once this returns, which frees the rest and gives up the lock. */
void tk_rkllm_work(int socket, const tk_backend_spec *spec, const tk_rkllm_settings *settings);

#endif
