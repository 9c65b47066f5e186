#include "base/system/sensors.h"

#include <stdio.h>
#include <string.h>

#include "base/system/system_file.h"
#include "base/util.h"

enum { MAX_HWMON_DEVICES = 64 };

static void read_name(const char *folder, char *name, size_t capacity)
{
    tk_buffer buffer = {0};
    const char *text = tk_system_read(folder, "name", &buffer);
    snprintf(name, capacity, "%.*s", (int)strcspn(text, "\n"), text);
    tk_buffer_free(&buffer);
}

/* The zones within a package (intel-rapl:0:1) are part of its count, and "psys" holds the packages'. AMD's counters
 * have the same names. */
static void find_packages(tk_energy_meter *meter, const char *root)
{
    for (int zone = 0; zone < TK_MAX_SENSORS; zone++) {
        tk_sensor *sensor = &meter->sensors[meter->n_sensors];
        *sensor = (tk_sensor){.file = "energy_uj"};
        snprintf(sensor->folder, sizeof sensor->folder, "%s/sys/class/powercap/intel-rapl:%d", root, zone);
        char name[32];
        read_name(sensor->folder, name, sizeof name);
        if (strncmp(name, "package", 7) != 0 || !tk_system_number(sensor->folder, sensor->file, &sensor->last))
            continue;
        tk_system_number(sensor->folder, "max_energy_range_uj", &sensor->range);
        uint64_t value;
        if (tk_system_number(sensor->folder, "constraint_0_power_limit_uw", &value))
            meter->cap_watts += (double)value * 1e-6;
        if (tk_system_number(sensor->folder, "constraint_0_time_window_us", &value))
            meter->cap_window_s = (double)value * 1e-6;
        snprintf(meter->source, sizeof meter->source, "RAPL");
        meter->n_sensors++;
    }
}

static void find_hwmon(tk_energy_meter *meter, const char *root)
{
    static const char *const files[] = {"energy1_input", "power1_input", "power1_average"};
    tk_sensor *sensor = &meter->sensors[0];
    for (int device = 0; device < MAX_HWMON_DEVICES; device++) {
        *sensor = (tk_sensor){0};
        snprintf(sensor->folder, sizeof sensor->folder, "%s/sys/class/hwmon/hwmon%d", root, device);
        char name[32];
        read_name(sensor->folder, name, sizeof name);
        if (!*name || strncmp(name, "BAT", 3) == 0) continue; /* on the mains, it reports its charging */
        for (size_t i = 0; i < TK_COUNT(files); i++) {
            if (!tk_system_number(sensor->folder, files[i], &sensor->last)) continue;
            sensor->file = files[i];
            sensor->is_power = i > 0;
            snprintf(meter->source, sizeof meter->source, "hwmon %s", name);
            meter->n_sensors = 1;
            return;
        }
    }
}

bool tk_energy_meter_open(tk_energy_meter *meter, const char *root, double now_s)
{
    *meter = (tk_energy_meter){.read_s = now_s};
    find_packages(meter, root);
    if (!meter->n_sensors) find_hwmon(meter, root);
    return meter->n_sensors > 0;
}

static double microjoules_since(const tk_sensor *sensor, uint64_t value, double elapsed_s)
{
    if (sensor->is_power) return ((double)sensor->last + (double)value) / 2 * elapsed_s;
    if (value >= sensor->last) return (double)(value - sensor->last);
    return (double)(value + (sensor->range > sensor->last ? sensor->range - sensor->last : 0));
}

double tk_energy_meter_read(tk_energy_meter *meter, double now_s)
{
    for (tk_sensor *sensor = meter->sensors; sensor < meter->sensors + meter->n_sensors; sensor++) {
        uint64_t value = sensor->last;
        tk_system_number(sensor->folder, sensor->file, &value);
        meter->joules += microjoules_since(sensor, value, now_s - meter->read_s) * 1e-6;
        sensor->last = value;
    }
    meter->read_s = now_s;
    return meter->joules;
}
