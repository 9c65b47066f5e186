/* What the stand-in's files share. */
#ifndef RKNN_STAND_IN_INTERNAL_H
#define RKNN_STAND_IN_INTERNAL_H

#include <stdbool.h>

#include "stand_in.h"

#define EXPORTED __attribute__((visibility("default")))

typedef enum {
    SOUND,
    ERROR,
    TIMEOUT,
    MISMATCH,
    HANG,
    SLIP,
    GARBAGE,
    STALE,
    TILES,
    REFUSED,
    UNFLUSHED,
    CROSSED,
    KINDS
} fault_kind;

/* Under the library's one lock, like all its state. */
extern rknn_stand_in_report report;

/* Takes the lock, and says what is to go wrong with this call. */
fault_kind enter(const char *function);
void lock(void);
int leave(int result);

/* For the faults that belong to no call. */
bool has_fault(fault_kind kind);

/* What a call gives for this fault; 0 if it goes ahead. */
int result_of(fault_kind kind);

/* Returns -5. */
int breach(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* From the native layouts to a row of k for each token or output. */
void unpack_a(const int8_t *native, int m, int k, int16_t *rows);
void unpack_b(const int8_t *native, int k, int n, int segment_k, int16_t *rows);

/* Into C's native layout. */
void multiply(const int16_t *a, const int16_t *b, int m, int k, int n, int32_t *native);

#endif
