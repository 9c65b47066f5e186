#include "server/http/fault.h"

#include <stdarg.h>
#include <stdio.h>

void tk_fault_set(tk_fault *fault, int http_status, const char *code, const char *param, const char *format, ...)
{
    if (tk_faulted(fault)) return;
    fault->http_status = http_status;
    fault->code = code;
    snprintf(fault->param, sizeof fault->param, "%s", param ? param : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault->error.message, sizeof fault->error.message, format, arguments);
    va_end(arguments);
    tk_fail(&fault->error, TK_OK, "%s", fault->error.message); /* makes it valid UTF-8 */
}

void tk_fault_memory(tk_fault *fault)
{
    tk_fault_set(fault, 503, "out_of_memory", NULL, "the server is out of memory");
}

void tk_fault_shutdown(tk_fault *fault)
{
    tk_fault_set(fault, 503, "shutting_down", NULL, "the server shut down before the reply was finished");
}

bool tk_fault_check(tk_fault *fault, tk_status status, const tk_error *err, const char *param)
{
    static const struct {
        int http_status;
        const char *code;
    } meanings[] = {
        [TK_INVALID] = {400, "invalid_value"},   [TK_UNSUPPORTED] = {400, "unsupported_value"},
        [TK_LIMIT] = {400, "limit_exceeded"},    [TK_CONTEXT_FULL] = {400, "context_length_exceeded"},
        [TK_NOT_FOUND] = {400, "invalid_value"}, [TK_IO] = {500, "internal_error"},
        [TK_NO_MEMORY] = {503, "out_of_memory"}, [TK_CANCELLED] = {503, "shutting_down"},
        [TK_BUSY] = {429, "queue_full"},
    };
    if (status == TK_OK) return true;
    tk_fault_set(fault, meanings[status].http_status, meanings[status].code, param, "%s", err->message);
    return false;
}
