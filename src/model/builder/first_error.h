/* Keeps the first failure of a long run of steps, so that the steps can follow each other without checks. */
#ifndef TK_FIRST_ERROR_H
#define TK_FIRST_ERROR_H

#include "base/error.h"

typedef struct {
    tk_status status;
    tk_error *err;
} tk_first_error;

/* tk_fail(), unless an earlier step has failed. */
#define TK_FAIL_FIRST(first, ...)                                                           \
    do {                                                                                    \
        if ((first)->status == TK_OK) (first)->status = tk_fail((first)->err, __VA_ARGS__); \
    } while (0)

#define TK_FAIL_FIRST_MEMORY(first) TK_FAIL_FIRST(first, TK_NO_MEMORY, "out of memory while reading the model")

#endif
