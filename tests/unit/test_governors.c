/* Clock settings, read from folders that imitate /sys. */
#include "support/test.h"

#include <stdio.h>

#include "base/buffer.h"
#include "base/system/governors.h"

#define CPUS "sys/devices/system/cpu/cpufreq/"

static void put(const char *machine, const char *file, const char *text)
{
    char name[256], line[64];
    snprintf(name, sizeof name, "%s/%s", machine, file);
    scratch_write(name, line, (size_t)snprintf(line, sizeof line, "%s\n", text));
}

static void list(void *out, const tk_governor *governor)
{
    tk_buffer_printf(out, "%s: %s %d", governor->subject, governor->setting, governor->top_mhz);
    if (governor->costs_speed) tk_buffer_printf(out, " -> %s > %s", governor->fast_value, governor->file);
    tk_buffer_append_text(out, "\n");
}

static void expect(const char *machine, const char *lines)
{
    tk_buffer found = {0};
    tk_governors_visit(scratch_path(machine), list, &found);
    assert_string_equal(tk_buffer_text(&found), lines);
    tk_buffer_free(&found);
}

static void a_board_is_told_of_slow_cores_a_cap_and_its_npu(void **state)
{
    (void)state;
    put("board", CPUS "policy0/related_cpus", "0 1 2 3");
    put("board", CPUS "policy0/scaling_governor", "schedutil");
    put("board", CPUS "policy4/related_cpus", "4 5");
    put("board", CPUS "policy4/scaling_governor", "powersave");
    put("board", CPUS "policy6/related_cpus", "6 7");
    put("board", CPUS "policy6/scaling_governor", "performance");
    put("board", CPUS "policy6/scaling_max_freq", "1200000");
    put("board", CPUS "policy6/cpuinfo_max_freq", "2400000");
    put("board", "sys/class/devfreq/dmc/governor", "userspace");
    put("board", "sys/class/devfreq/dmc/cur_freq", "2112000000");
    put("board", "sys/class/devfreq/dmc/max_freq", "2112000000");
    put("board", "sys/class/devfreq/fdab0000.npu/governor", "rknpu_ondemand");
    put("board", "sys/class/devfreq/fdbd0000.rkvenc/governor", "venc_ondemand");
    expect("board", "cpus 0 1 2 3: schedutil 0\n"
                    "cpus 4 5: powersave 0 -> performance > /" CPUS "policy4/scaling_governor\n"
                    "cpus 6 7: performance 1200 -> 2400000 > /" CPUS "policy6/scaling_max_freq\n"
                    "dmc: userspace 2112\n"
                    "fdab0000.npu: rknpu_ondemand 0 -> performance > /sys/class/devfreq/fdab0000.npu/governor\n");
}

static void a_boost_range_is_no_cap(void **state)
{
    (void)state;
    put("acpi", CPUS "policy0/related_cpus", "0");
    put("acpi", CPUS "policy0/scaling_governor", "schedutil");
    put("acpi", CPUS "policy0/scaling_available_frequencies", "3400000 2800000 2200000 ");
    put("acpi", CPUS "policy0/cpuinfo_max_freq", "5083398");
    put("acpi", CPUS "policy0/scaling_max_freq", "3400000");
    expect("acpi", "cpus 0: schedutil 3400\n");
    put("acpi", CPUS "policy0/scaling_max_freq", "2200000");
    expect("acpi", "cpus 0: schedutil 2200 -> 5083398 > /" CPUS "policy0/scaling_max_freq\n");
}

static void powersave_is_no_fault_where_the_cpu_paces_itself(void **state)
{
    (void)state;
    put("laptop", CPUS "policy0/related_cpus", "0");
    put("laptop", CPUS "policy0/scaling_governor", "powersave");
    put("laptop", CPUS "policy0/energy_performance_preference", "balance_performance");
    put("laptop", "sys/firmware/acpi/platform_profile", "balanced");
    put("laptop", "sys/firmware/acpi/platform_profile_choices", "low-power balanced performance");
    expect("laptop", "cpus 0: powersave 0\npower profile: balanced 0\n");

    put("laptop", CPUS "policy0/energy_performance_preference", "power");
    put("laptop", "sys/firmware/acpi/platform_profile", "low-power");
    expect("laptop", "cpus 0: powersave 0 -> performance > /" CPUS "policy0/scaling_governor\n"
                     "power profile: low-power 0 -> performance > /sys/firmware/acpi/platform_profile\n");
}

static void a_virtual_machine_has_none(void **state)
{
    (void)state;
    put("virtual", "sys/firmware/acpi/pm_profile", "0");
    expect("virtual", "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_board_is_told_of_slow_cores_a_cap_and_its_npu),
        cmocka_unit_test(a_boost_range_is_no_cap),
        cmocka_unit_test(powersave_is_no_fault_where_the_cpu_paces_itself),
        cmocka_unit_test(a_virtual_machine_has_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
