/* The energy that the chip has used, where the kernel has a sensor for it. */
#ifndef TK_SENSORS_H
#define TK_SENSORS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

enum { TK_MAX_SENSORS = 8 };

typedef struct {
    char folder[PATH_MAX];
    const char *file;
    bool is_power;  /* it gives microwatts, and not a running count of microjoules */
    uint64_t range; /* at which the count starts again from 0; 0 if unknown */
    uint64_t last;
} tk_sensor;

/* Holds nothing that needs releasing. */
typedef struct {
    char source[64]; /* "RAPL", "hwmon amdgpu" */
    tk_sensor sensors[TK_MAX_SENSORS];
    int n_sensors;
    double read_s, joules;
    double cap_watts, cap_window_s; /* the firmware's limit on the mean over that time; 0 if unknown */
} tk_energy_meter;

/* Takes every RAPL package, or else the first hwmon device, other than a battery, that gives energy or power. False if
 * there is none that this user may read. `root` is "", or a folder that holds a test's /sys. `now_s` is on any clock.
 */
bool tk_energy_meter_open(tk_energy_meter *meter, const char *root, double now_s);

/* Joules since it was opened. A power sensor is taken to change evenly between calls, so call it often. */
double tk_energy_meter_read(tk_energy_meter *meter, double now_s);

#endif
