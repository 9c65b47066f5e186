#include "base/system/governors.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system/system_file.h"
#include "base/util.h"

typedef struct {
    const char *folder; /* with the root */
    size_t root_bytes;
    tk_buffer text;
} reader;

static const char *first_line(reader *r, const char *name)
{
    char *text = tk_system_read(r->folder, name, &r->text);
    text[strcspn(text, "\n")] = '\0';
    return text;
}

static uint64_t number(reader *r, const char *name)
{
    uint64_t value = 0;
    tk_system_field(first_line(r, name), "", &value);
    return value;
}

static void advise(const reader *r, tk_governor *governor, const char *file, const char *value)
{
    governor->costs_speed = true;
    snprintf(governor->file, sizeof governor->file, "%s/%s", r->folder + r->root_bytes, file);
    snprintf(governor->fast_value, sizeof governor->fast_value, "%s", value);
}

/* The highest that scaling_max_freq can be set to. Under acpi-cpufreq, cpuinfo_max_freq includes the boost range, which
 * the table of frequencies and so the setting leave out. */
static uint64_t highest_setting_khz(reader *r)
{
    uint64_t highest = 0;
    char *end;
    for (const char *at = first_line(r, "scaling_available_frequencies");; at = end) {
        const uint64_t khz = strtoull(at, &end, 10);
        if (end == at) break;
        highest = TK_MAX(highest, khz);
    }
    return highest ? highest : number(r, "cpuinfo_max_freq");
}

/* Governors that follow the load reach the top clock under ours. So does "powersave" where the CPU picks its own
 * clock, which is where it takes a preference, unless that preference is for power. */
static void read_cpus(reader *r, tk_governor *governor)
{
    snprintf(governor->subject, sizeof governor->subject, "cpus %.50s", first_line(r, "related_cpus"));
    snprintf(governor->setting, sizeof governor->setting, "%s", first_line(r, "scaling_governor"));
    governor->top_mhz = (int)(number(r, "scaling_max_freq") / 1000);
    governor->hardware_mhz = (int)(highest_setting_khz(r) / 1000);
    const bool is_self_paced =
        strcmp(first_line(r, "scaling_driver"), "intel_pstate") == 0 || *first_line(r, "energy_performance_preference");
    const bool is_slow = is_self_paced ? strcmp(first_line(r, "energy_performance_preference"), "power") == 0
                                       : strcmp(governor->setting, "powersave") == 0;
    if (is_slow || strcmp(governor->setting, "userspace") == 0)
        advise(r, governor, "scaling_governor", "performance");
    else if (governor->top_mhz && governor->top_mhz < governor->hardware_mhz * 9 / 10)
        advise(r, governor, "scaling_max_freq", first_line(r, "cpuinfo_max_freq"));
}

/* An accelerator works in bursts, and a governor that samples its load keeps it and the memory below their top. */
static void read_device(reader *r, tk_governor *governor)
{
    const char *name = strrchr(r->folder, '/') + 1;
    if (!strstr(name, "npu") && !strstr(name, "gpu") && !strstr(name, "dmc")) return;
    snprintf(governor->subject, sizeof governor->subject, "%s", name);
    snprintf(governor->setting, sizeof governor->setting, "%s", first_line(r, "governor"));
    governor->top_mhz = (int)(number(r, "max_freq") / 1000000);
    const bool is_held_at_top =
        strcmp(governor->setting, "userspace") == 0 && number(r, "cur_freq") == number(r, "max_freq");
    if (strcmp(governor->setting, "performance") != 0 && !is_held_at_top)
        advise(r, governor, "governor", "performance");
}

static void read_firmware(reader *r, tk_governor *governor)
{
    snprintf(governor->subject, sizeof governor->subject, "power profile");
    snprintf(governor->setting, sizeof governor->setting, "%s", first_line(r, "platform_profile"));
    if (!strstr(governor->setting, "balanced") && !strstr(governor->setting, "performance") &&
        strstr(first_line(r, "platform_profile_choices"), "performance"))
        advise(r, governor, "platform_profile", "performance");
}

void tk_governors_visit(const char *root, void (*visit)(void *context, const tk_governor *governor), void *context)
{
    static const struct {
        const char *folders;
        void (*read)(reader *r, tk_governor *governor);
    } kinds[] = {
        {"/sys/devices/system/cpu/cpufreq/policy*", read_cpus},
        {"/sys/class/devfreq/*", read_device},
        {"/sys/firmware/acpi", read_firmware},
    };
    reader r = {.root_bytes = strlen(root)};
    for (size_t k = 0; k < TK_COUNT(kinds); k++) {
        char pattern[PATH_MAX];
        glob_t found = {0};
        snprintf(pattern, sizeof pattern, "%s%s", root, kinds[k].folders);
        const bool any = glob(pattern, 0, NULL, &found) == 0;
        for (size_t i = 0; any && i < found.gl_pathc; i++) {
            tk_governor governor = {0};
            r.folder = found.gl_pathv[i];
            kinds[k].read(&r, &governor);
            if (governor.setting[0]) visit(context, &governor);
        }
        globfree(&found);
    }
    tk_buffer_free(&r.text);
}
