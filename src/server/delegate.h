/* A completion that another back end fills in place of the engine: RKLLM, or an upstream that lacks the client's API.
 */
#ifndef TK_DELEGATE_H
#define TK_DELEGATE_H

#include "server/relay.h"

/* Start from {0}. */
typedef struct {
    tk_assignment *assignment;
    tk_rkllm_job *job; /* or else the next two */
    tk_relay relay;
    tk_translation translation;
} tk_delegate;

/* As tk_completion_start() and tk_completion_advance(). They also tell the router how the request went. */
void tk_delegate_start(tk_delegate *delegate, tk_assignment *assignment, tk_exchange *exchange);
void tk_delegate_advance(tk_delegate *delegate, int timeout_ms, tk_exchange *exchange);

/* The completion's reply goes with it. Leaves it ready for another start. */
void tk_delegate_end(tk_delegate *delegate);

#endif
