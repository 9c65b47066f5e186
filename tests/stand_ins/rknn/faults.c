/* The faults that a test asks for, and the record of what the caller did wrong. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

enum { FAILED_STATUS = 70 };

rknn_stand_in_report report;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t fault_changed = PTHREAD_COND_INITIALIZER;
static struct {
    char function[64];
    fault_kind kind;
    long calls_left;
} fault;
static bool is_hanging;

static void set_fault(const char *text)
{
    static const char *const names[KINDS] = {"",        "error", "timeout", "mismatch", "hang",      "slip",
                                             "garbage", "stale", "tiles",   "refused",  "unflushed", "crossed"};
    char kind[16] = "";
    int number_at = 0;
    fault.kind = SOUND;
    if (!text || !*text) return;
    (void)sscanf(text, "%63[^:]:%15[^:]:%n", fault.function, kind, &number_at);
    fault.calls_left = strtol(text + number_at, NULL, 10);
    for (int i = ERROR; i < KINDS; i++)
        if (strcmp(kind, names[i]) == 0) fault.kind = (fault_kind)i;
    if (fault.kind == SOUND || fault.calls_left < 1) breach("no such fault: %s", text);
}

void lock(void)
{
    pthread_mutex_lock(&mutex);
}

int leave(int result)
{
    pthread_mutex_unlock(&mutex);
    return result;
}

fault_kind enter(const char *function)
{
    lock();
    report.calls++;
    if (fault.kind == SOUND || (strcmp(fault.function, "any") != 0 && strcmp(fault.function, function) != 0))
        return SOUND;
    const bool lasts = fault.kind == GARBAGE || fault.kind == STALE || fault.kind == REFUSED;
    if (--fault.calls_left > 0 || (fault.calls_left < 0 && !lasts)) return SOUND;
    report.has_faulted = true;
    if (fault.kind != HANG) return fault.kind;
    for (is_hanging = true; is_hanging;) pthread_cond_wait(&fault_changed, &mutex);
    return SOUND;
}

bool has_fault(fault_kind kind)
{
    return fault.kind == kind;
}

int result_of(fault_kind kind)
{
    return kind == ERROR || kind == REFUSED ? -1 : kind == TIMEOUT ? -2 : kind == MISMATCH ? -10 : 0;
}

int breach(const char *format, ...)
{
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "RKNN stand-in: %s\n", line);
    report.breaches++;
    return -5;
}

EXPORTED rknn_stand_in_report rknn_stand_in_restart(const char *new_fault)
{
    lock();
    const rknn_stand_in_report before = report;
    report = (rknn_stand_in_report){.live = before.live};
    set_fault(new_fault);
    is_hanging = false;
    pthread_cond_broadcast(&fault_changed);
    leave(0);
    return before;
}

__attribute__((constructor)) static void begin(void)
{
    set_fault(getenv("RKNN_STAND_IN_FAULT"));
}

/* What a stuck call may still use has to stay. */
__attribute__((destructor)) static void end(void)
{
    lock();
    if (report.live && !is_hanging) breach("%d contexts and buffers were never destroyed", report.live);
    if (report.breaches) _exit(FAILED_STATUS);
    leave(0);
}
