/* The kernel's settings that decide how fast the chip is clocked. */
#ifndef TK_GOVERNORS_H
#define TK_GOVERNORS_H

#include <stdbool.h>

typedef struct {
    char subject[64]; /* "cpus 4 5", "fdab0000.npu", "power profile" */
    char setting[32]; /* "schedutil" */
    int top_mhz;      /* the most that it may reach now; 0 if unknown */
    int hardware_mhz; /* and the most that it could */
    bool costs_speed;
    char file[192], fast_value[32]; /* if so, writing this there mends it */
} tk_governor;

/* Calls `visit` for each cpufreq policy, each devfreq device (an Arm chip's GPU, NPU and memory) and the firmware's
 * power profile. `root` is "", or a folder that holds a test's /sys. */
void tk_governors_visit(const char *root, void (*visit)(void *context, const tk_governor *governor), void *context);

#endif
