/* Errors as values: a status for the program and one line for the user. */
#ifndef TK_ERROR_H
#define TK_ERROR_H

typedef enum {
    TK_OK = 0,
    TK_INVALID,      /* damaged or contradictory input */
    TK_UNSUPPORTED,  /* well-formed, but not something troika runs */
    TK_LIMIT,        /* past a stated limit of size, nesting or steps */
    TK_CONTEXT_FULL, /* more tokens than the context holds */
    TK_NOT_FOUND,
    TK_IO,
    TK_NO_MEMORY,
    TK_CANCELLED,
    TK_BUSY, /* no room now; the same call may succeed later */
} tk_status;

typedef struct {
    char message[1024];
} tk_error;

#define TK_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Sets the message and returns `status`. Messages quote untrusted files, so control characters become spaces and
 * broken UTF-8 becomes '?': the result is one printable line. The arguments may point into `err`. */
tk_status tk_fail(tk_error *err, tk_status status, const char *format, ...) TK_PRINTF(3);

/* Puts "<context>: " before the message that a callee left, and returns `status`. */
tk_status tk_fail_within(tk_error *err, tk_status status, const char *format, ...) TK_PRINTF(3);

/* TK_NO_MEMORY, for small allocations whose size would tell the user nothing. */
tk_status tk_fail_memory(tk_error *err, const char *doing_what);

/* Returns from the calling function if `call` fails. For functions with nothing to release. */
#define TK_TRY(call)                                      \
    do {                                                  \
        const tk_status tk_try_status = (call);           \
        if (tk_try_status != TK_OK) return tk_try_status; \
    } while (0)

#endif
