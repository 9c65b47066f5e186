/* Energy sensors, on a /sys made of plain files. */
#include "support/test.h"

#include <stdio.h>
#include <unistd.h>

#include "base/system/frequency.h"
#include "base/system/sensors.h"

static void put(const char *root, const char *file, const char *text)
{
    char name[256];
    snprintf(name, sizeof name, "%s/sys/class/%s", root, file);
    scratch_write(name, text, strlen(text));
}

static void packages_are_summed_once_and_across_a_wrap(void **state)
{
    (void)state;
    put("rapl", "powercap/intel-rapl:0/name", "package-0\n");
    put("rapl", "powercap/intel-rapl:0/energy_uj", "9000000\n");
    put("rapl", "powercap/intel-rapl:0/max_energy_range_uj", "10000000\n");
    put("rapl", "powercap/intel-rapl:0/constraint_0_power_limit_uw", "28000000\n");
    put("rapl", "powercap/intel-rapl:0/constraint_0_time_window_us", "8000000\n");
    put("rapl", "powercap/intel-rapl:1/name", "psys\n");
    put("rapl", "powercap/intel-rapl:1/energy_uj", "0\n");
    put("rapl", "powercap/intel-rapl:2/name", "package-1\n");
    put("rapl", "powercap/intel-rapl:2/energy_uj", "0\n");
    tk_energy_meter meter;
    assert_true(tk_energy_meter_open(&meter, scratch_path("rapl"), 0));
    assert_string_equal(meter.source, "RAPL");
    assert_float_equal(meter.cap_watts, 28, 1e-6);
    assert_float_equal(meter.cap_window_s, 8, 1e-6);

    put("rapl", "powercap/intel-rapl:0/energy_uj", "2000000\n");
    put("rapl", "powercap/intel-rapl:1/energy_uj", "70000000\n");
    put("rapl", "powercap/intel-rapl:2/energy_uj", "500000\n");
    assert_float_equal(tk_energy_meter_read(&meter, 1), 3.5, 1e-6);
    put("rapl", "powercap/intel-rapl:2/energy_uj", "");
    assert_float_equal(tk_energy_meter_read(&meter, 2), 3.5, 1e-6);
}

static void power_is_integrated_where_rapl_cannot_be_read(void **state)
{
    (void)state;
    put("hwmon", "powercap/intel-rapl:0/name", "package-0\n");
    put("hwmon", "hwmon/hwmon0/name", "BAT0\n");
    put("hwmon", "hwmon/hwmon0/power1_input", "50000000\n");
    put("hwmon", "hwmon/hwmon1/name", "k10temp\n");
    put("hwmon", "hwmon/hwmon3/name", "amdgpu\n");
    put("hwmon", "hwmon/hwmon3/power1_average", "10000000\n");
    tk_energy_meter meter;
    assert_true(tk_energy_meter_open(&meter, scratch_path("hwmon"), 100));
    assert_string_equal(meter.source, "hwmon amdgpu");
    put("hwmon", "hwmon/hwmon3/power1_average", "20000000\n");
    assert_float_equal(tk_energy_meter_read(&meter, 102), 30, 1e-6);
    assert_float_equal(tk_energy_meter_read(&meter, 103), 50, 1e-6);
}

static void put_sensor(const char *root, const char *folder, int number, const char *file)
{
    char name[128];
    snprintf(name, sizeof name, "%s%d/name", folder, number);
    put(root, name, "package\n");
    snprintf(name, sizeof name, "%s%d/%s", folder, number, file);
    put(root, name, "1\n");
}

static void sensors_past_the_limits_are_passed_over(void **state)
{
    (void)state;
    tk_energy_meter meter;
    put_sensor("many", "hwmon/hwmon", 64, "power1_input");
    assert_false(tk_energy_meter_open(&meter, scratch_path("many"), 0));
    put_sensor("many", "hwmon/hwmon", 63, "power1_input");
    assert_true(tk_energy_meter_open(&meter, scratch_path("many"), 0));

    for (int zone = 0; zone < 9; zone++) put_sensor("many", "powercap/intel-rapl:", zone, "energy_uj");
    assert_true(tk_energy_meter_open(&meter, scratch_path("many"), 0));
    assert_int_equal(meter.n_sensors, 8);

    const char *first = "many/sys/class/powercap/intel-rapl:0/energy_uj";
    for (int excess = 0; excess < 2; excess++) {
        assert_int_equal(truncate(scratch_path(first), (16 << 20) + excess), 0);
        assert_true(tk_energy_meter_open(&meter, scratch_path("many"), 0));
        assert_int_equal(meter.n_sensors, 8 - excess);
    }
}

static void a_machine_may_have_none(void **state)
{
    (void)state;
    tk_energy_meter meter;
    assert_false(tk_energy_meter_open(&meter, scratch_path("bare"), 0));
}

static void assert_clock(const char *kind, int core, double now, double ceiling)
{
    const tk_frequency_sensor sensor = tk_frequency_sensor_find(scratch_path("clocks"), kind, core);
    const tk_frequency found = tk_frequency_read(&sensor);
    assert_true(found.now == now && found.ceiling == ceiling);
}

static void each_device_has_its_own_clock(void **state)
{
    (void)state;
    put("clocks", "devfreq/fdab0000.npu/cur_freq", "800000000\n");
    put("clocks", "devfreq/fdab0000.npu/max_freq", "1000000000\n");
    put("clocks", "../devices/system/cpu/cpu4/cpufreq/scaling_cur_freq", "408000\n");
    put("clocks", "../devices/system/cpu/cpu4/cpufreq/scaling_max_freq", "2256000\n");
    assert_clock("npu", 0, 8e8, 1e9);
    assert_clock("cpu", 4, 408000, 2256000);
    assert_clock("cpu", 0, 0, 0);
    assert_clock("gpu", 0, 0, 0);
    put("clocks", "drm/card1/device/hwmon/hwmon5/freq1_input", "2900000000\n");
    assert_clock("gpu", 0, 2.9e9, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_device_has_its_own_clock),
        cmocka_unit_test(packages_are_summed_once_and_across_a_wrap),
        cmocka_unit_test(power_is_integrated_where_rapl_cannot_be_read),
        capped_test(sensors_past_the_limits_are_passed_over),
        cmocka_unit_test(a_machine_may_have_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
