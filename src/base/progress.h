/* How slow work tells its caller where it is, and learns that it should stop. */
#ifndef TK_PROGRESS_H
#define TK_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    /* Called on the caller's thread; may be NULL. Returning false ends the work with TK_CANCELLED. */
    bool (*report)(void *context, const char *what, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
} tk_progress;

static inline bool tk_progress_report(const tk_progress *progress, const char *what, uint64_t done_bytes,
                                      uint64_t total_bytes)
{
    return !progress || !progress->report || progress->report(progress->context, what, done_bytes, total_bytes);
}

#endif
