/* Why a request failed, in the terms of HTTP. Each API gives it its own shape. */
#ifndef TK_FAULT_H
#define TK_FAULT_H

#include <stdbool.h>

#include <jansson.h>

#include "base/error.h"

/* Start from {0}, which is no fault. The first one set is kept, so a reader may go on and check once at the end. */
typedef struct {
    int http_status;
    const char *code; /* such as "context_length_exceeded"; a literal, so it is safe to log */
    char param[128];  /* the field at fault, or empty */
    tk_error error;   /* may quote the request */
} tk_fault;

static inline bool tk_faulted(const tk_fault *fault)
{
    return fault->http_status != 0;
}

/* `param` may be NULL. */
void tk_fault_set(tk_fault *fault, int http_status, const char *code, const char *param, const char *format, ...)
    TK_PRINTF(5);
void tk_fault_memory(tk_fault *fault);
void tk_fault_shutdown(tk_fault *fault); /* for a reply that has begun */

/* Takes over a library call's failure, blaming the request for all that a request can cause. Returns whether
 * `status` is TK_OK. */
bool tk_fault_check(tk_fault *fault, tk_status status, const tk_error *err, const char *param);

#endif
