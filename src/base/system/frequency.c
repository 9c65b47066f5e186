#include "base/system/frequency.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "base/system/system_file.h"

static bool take_first(tk_frequency_sensor *sensor, const char *pattern, const char *now, const char *ceiling)
{
    char files[sizeof sensor->folder + 32];
    snprintf(files, sizeof files, "%s/%s", pattern, now);
    glob_t found = {0};
    const bool is_there = glob(files, 0, NULL, &found) == 0;
    if (is_there) {
        const char *path = found.gl_pathv[0];
        snprintf(sensor->folder, sizeof sensor->folder, "%.*s", (int)(strrchr(path, '/') - path), path);
        sensor->now = now;
        sensor->ceiling = ceiling;
    }
    globfree(&found);
    return is_there;
}

tk_frequency_sensor tk_frequency_sensor_find(const char *root, const char *kind, int core)
{
    tk_frequency_sensor sensor = {0};
    char pattern[sizeof sensor.folder];
    if (strcmp(kind, "cpu") == 0) {
        snprintf(pattern, sizeof pattern, "%s/sys/devices/system/cpu/cpu%d/cpufreq", root, core);
        take_first(&sensor, pattern, "scaling_cur_freq", "scaling_max_freq");
        return sensor;
    }
    /* The RK3588's are fb000000.gpu and fdab0000.npu. */
    snprintf(pattern, sizeof pattern, "%s/sys/class/devfreq/*.%s*", root, kind);
    if (take_first(&sensor, pattern, "cur_freq", "max_freq") || strcmp(kind, "gpu") != 0) return sensor;
    snprintf(pattern, sizeof pattern, "%s/sys/class/drm/card[0-9]/device/hwmon/hwmon*", root);
    take_first(&sensor, pattern, "freq1_input", NULL);
    return sensor;
}

tk_frequency tk_frequency_read(const tk_frequency_sensor *sensor)
{
    uint64_t now = 0, ceiling = 0;
    if (sensor->now) tk_system_number(sensor->folder, sensor->now, &now);
    if (sensor->ceiling) tk_system_number(sensor->folder, sensor->ceiling, &ceiling);
    return (tk_frequency){(double)now, (double)ceiling};
}
