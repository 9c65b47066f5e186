/* A device's clock, where the kernel has a sensor for it: cpufreq, devfreq, or amdgpu's. */
#ifndef TK_FREQUENCY_H
#define TK_FREQUENCY_H

typedef struct {
    char folder[256];
    const char *now, *ceiling; /* files in it; NULL for none */
} tk_frequency_sensor;

/* In the sensor's own unit; 0 if unknown. The ceiling is what heat or a power profile allows at present. */
typedef struct {
    double now, ceiling;
} tk_frequency;

/* `kind` is "cpu", for which `core` counts, "gpu" or "npu". `root` is "", or a folder that holds a test's /sys. */
tk_frequency_sensor tk_frequency_sensor_find(const char *root, const char *kind, int core);
tk_frequency tk_frequency_read(const tk_frequency_sensor *sensor);

#endif
