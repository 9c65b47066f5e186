/* Makes a chosen allocation or file operation fail, and counts what is taken and not given back. The linker sends this
 * program's calls of the C library here. What other libraries do inside is not seen, but for Jansson's allocations. */
#ifndef TK_FAULTS_H
#define TK_FAULTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    FAULT_MEMORY, /* allocations, mappings and threads */
    FAULT_FILE,
} fault_kind;

/* A call that can fail. Counting for each thread makes it the same call however the threads interleave. */
typedef struct {
    int thread, ordinal;
    uint64_t stack; /* a hash of its nearest callers */
} fault_point;

typedef struct {
    fault_kind kind;
    const fault_point *point; /* NULL: none fails, and all are listed */
    bool lasts;               /* every later call of its kind fails too */
} fault_plan;

typedef struct {
    const fault_point *points; /* if they were listed; until the next listing */
    size_t n_points;
    const char *failed_call; /* the first; or NULL */
    bool has_later_call;     /* of its kind, which would fail too if the fault lasted */
    bool refused_removal;
    long leaked_blocks, leaked_mapped_bytes, leaked_descriptors, leaked_threads;
} fault_report;

/* These are for the main thread. */
void faults_begin(fault_plan plan);
void faults_cease(void); /* nothing more fails, but the counting goes on */
fault_report faults_end(void);
void faults_print_stack(void); /* of the call that failed first */

#endif
