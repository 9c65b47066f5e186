#include "cli/report/checkup.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/system/budget.h"
#include "base/system/cgroup.h"
#include "base/system/device_files.h"
#include "base/system/governors.h"
#include "base/system/system_file.h"
#include "cli/terminal/output.h"
#include "cli/terminal/result.h"
#include "device/cpu/cpu.h"
#include "file/store/document.h"
#include "file/store/home.h"
#include "plan/cost/profile_file.h"
#include "runtime/calibration/store.h"
#include "runtime/drivers.h"
#include "runtime/isolated.h"

#define GIB 0x1p30
#define SCANT_BUDGET_BYTES (512 * TK_MIB)
#define SCANT_OPEN_FILES 1024 /* the RK3588's NPU takes about 230, and one for each matrix */

/* How long a driver may be silent. A software GPU compiles a self-test's shaders slowly, and RKLLM loads a model. */
enum { PATIENCE_S = 60, LONG_PATIENCE_S = 300 };

typedef struct {
    json_t *findings;
    json_t *last; /* borrowed from the list */
    tk_buffer text;
    bool locks_memory; /* a device that is there does */
} checkup;

static TK_PRINTF(4) void add(checkup *c, const char *topic, const char *state, const char *format, ...)
{
    tk_error detail;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail.message, sizeof detail.message, format, arguments);
    va_end(arguments);
    tk_json_put(&c->findings, NULL,
                json_pack("{s:s, s:s, s:o}", "topic", topic, "state", state, "detail", tk_json_line(detail.message)));
    c->last = json_array_get(c->findings, json_array_size(c->findings) - 1);
}

/* Adds a field to the last finding. */
static void attach(checkup *c, const char *key, json_t *value)
{
    if (json_object_set_new(c->last, key, value) == 0) return;
    json_decref(c->findings);
    c->findings = c->last = NULL;
}

/* `command`, then `operand` quoted for a shell unless it is NULL. */
static void attach_fix(checkup *c, const char *command, const char *operand)
{
    tk_buffer fix = {0};
    tk_buffer_printf(&fix, operand ? "%s '" : "%s", command);
    for (; operand && *operand; operand++) {
        tk_buffer_append(&fix, *operand == '\'' ? "'\\''" : operand, *operand == '\'' ? 4 : 1);
        if (!operand[1]) tk_buffer_append_text(&fix, "'");
    }
    attach(c, "fix", fix.failed ? NULL : tk_json_line(fix.data));
    tk_buffer_free(&fix);
}

/* What follows `key` and its separator, on the first line that starts with it; or "". It lasts until the next read. */
static const char *system_value(checkup *c, const char *file, const char *key)
{
    char *line = tk_system_read("", file, &c->text);
    while (strncmp(line, key, strlen(key)) != 0) {
        line = strchr(line, '\n');
        if (!line++) return "";
    }
    line += strlen(key);
    line += strspn(line, " \t:=\"");
    line[strcspn(line, "\"\n")] = '\0';
    return line;
}

static void check_system(checkup *c)
{
    struct utsname system = {0};
    uname(&system);
    const char *name = system_value(c, "etc/os-release", "PRETTY_NAME");
    add(c, "system", "ok", "troika " TK_VERSION " on %s%sLinux %s, %s", name, *name ? ", " : "", system.release,
        system.machine);
    name = system_value(c, "proc/device-tree/model", "");
    if (!*name) name = system_value(c, "proc/cpuinfo", "model name");
    if (*name) add(c, "chip", "ok", "%s", name);
}

static void check_cpu(checkup *c, const tk_cores *cores, const tk_kernels *kernels)
{
    tk_buffer list = {0};
    for (int first = 0, end; first < CPU_SETSIZE; first = end + 1) {
        for (end = first; end < CPU_SETSIZE && CPU_ISSET(end, &cores->cpus);) end++;
        if (end > first) tk_buffer_printf(&list, "%s%d", list.size ? "," : "", first);
        if (end > first + 1) tk_buffer_printf(&list, "-%d", end - 1);
    }
    const bool is_slow = kernels == tk_kernels_available(0), is_forced = tk_environment("TROIKA_KERNELS");
    add(c, "cpu", is_slow ? "advice" : "ok", "%d thread%s (%s) on cpus %s; %s kernels%s", cores->threads,
        cores->threads == 1 ? "" : "s", cores->reason, tk_buffer_text(&list), kernels->name,
        is_slow ? ", which are slow" : "");
    if (is_slow && is_forced) attach_fix(c, "unset TROIKA_KERNELS", NULL);
    tk_buffer_free(&list);
}

static void run_self_test(checkup *c, const tk_driver *driver, tk_driver_start start)
{
    tk_json_log heard = TK_JSON_LOG_INIT;
    tk_error err;
    bool has_died;
    start.log = (tk_log){tk_json_log_line, &heard};
    const tk_status status = tk_isolated_test(driver->self_test, &start, LONG_PATIENCE_S, &has_died, &err);
    if (has_died) tk_driver_rule_out(driver);
    add(c, "self-test", status == TK_OK ? "ok" : "problem", "%s %s%s", driver->name,
        status == TK_OK ? "passed" : "failed: ", status == TK_OK ? "" : err.message);
    attach(c, "lines", heard.lines);
}

static void run_check(checkup *c, const tk_driver *driver, const tk_check *check, tk_driver_start start,
                      double patience_s)
{
    tk_json_log heard = TK_JSON_LOG_INIT;
    tk_error err;
    start.log = (tk_log){tk_json_log_line, &heard};
    const tk_status status = tk_isolated_test(check->run, &start, patience_s, &(bool){false}, &err);
    if (status == TK_OK)
        add(c, "check", "ok", "%s %s: %s", driver->name, check->name, check->assumption);
    else
        add(c, "check", status == TK_NOT_FOUND ? "absent" : "problem", "%s %s %s (it tests that %s): %s", driver->name,
            check->name, status == TK_NOT_FOUND ? "was skipped" : "failed", check->assumption, err.message);
    attach(c, "name", json_sprintf("%s/%s", driver->name, check->name));
    attach(c, "lines", heard.lines);
}

/* A driver's message gives the command that mends it in single quotes. */
static void attach_quoted_fix(checkup *c, char *message)
{
    char *start = strstr(message, " '"), *end = start ? strchr(start + 2, '\'') : NULL;
    if (!end) return;
    *end = '\0';
    attach_fix(c, start + 2, NULL);
}

static void check_closed_file(void *context, const char *path, const char *group)
{
    add(context, "access", "problem", "this user may not open %s%s", path,
        group ? "; join its group, and log in again" : "");
    attach_fix(context, group ? "sudo usermod \"$USER\" -aG" : "sudo setfacl -m \"u:$USER:rw\"", group ? group : path);
}

static bool find_driver(checkup *c, const tk_driver *driver, bool is_named)
{
    tk_driver_found found = {0};
    tk_error why;
    bool has_died;
    const tk_status status = tk_isolated_find(driver, is_named, PATIENCE_S, &found, &has_died, &why);
    if (has_died) tk_driver_rule_out(driver);
    const char *state = status == TK_OK ? "ok" : status == TK_NOT_FOUND ? "absent" : "problem";
    add(c, tk_device_kind_name(driver->kind), state, "%s", status == TK_OK ? found.description : why.message);
    attach(c, "driver", json_string(driver->name));
    if (driver->caveat) attach(c, "caveat", json_string(driver->caveat));
    if (status == TK_OK && *found.note) attach(c, "lines", json_pack("[s]", found.note));
    if (status != TK_OK && status != TK_NOT_FOUND) attach_quoted_fix(c, why.message);
    c->locks_memory |= driver->locks_memory && status != TK_NOT_FOUND;
    return status == TK_OK;
}

static void check_driver(checkup *c, const tk_driver *driver, const tk_driver_start *start, tk_checkup_depth depth)
{
    if (!find_driver(c, driver, start->is_named) || !start->kernels || depth == TK_CHECKUP_LOOK) return;
    run_self_test(c, driver, *start);
    for (const tk_check *check = driver->checks; depth == TK_CHECKUP_CHECKS && check && check->name; check++)
        run_check(c, driver, check, *start, PATIENCE_S);
}

/* A model that was named is checked even without the library, so that its lack is a failure. */
static void check_rkllm(checkup *c, tk_rkllm_subject *subject, tk_checkup_depth depth)
{
    if ((!find_driver(c, &tk_rkllm_checked, false) && !subject->spec) || depth != TK_CHECKUP_CHECKS) return;
    for (const tk_check *check = tk_rkllm_checked.checks; check->name; check++)
        run_check(c, &tk_rkllm_checked, check, (tk_driver_start){.shared = subject}, LONG_PATIENCE_S);
}

static void check_devices(checkup *c, const tk_engine_options *options, tk_checkup_depth depth)
{
    const tk_cores cores = tk_cores_choose(options->threads);
    tk_driver_start start = {.is_named = options->devices != NULL, .cores = &cores};
    start.spare_bytes = options->memory_bytes ? options->memory_bytes : tk_budget_default_bytes() / 2;
    tk_error err;
    if (tk_cpu_choose_kernels(&start.kernels, &err) == TK_OK) {
        check_cpu(c, &cores, start.kernels);
    } else {
        start.kernels = NULL;
        add(c, "cpu", "problem", "%s", err.message);
        attach_fix(c, "unset TROIKA_KERNELS", NULL);
    }
    tk_closed_device_files_visit("", check_closed_file, c);
    for (const tk_driver *const *driver = tk_drivers; *driver; driver++)
        if (!options->devices || strcasestr(options->devices, tk_device_kind_name((*driver)->kind)))
            check_driver(c, *driver, &start, depth);
}

static void check_governor(void *context, const tk_governor *governor)
{
    checkup *c = context;
    char clock[48] = "", fix[sizeof governor->file + 64];
    if (governor->top_mhz < governor->hardware_mhz)
        snprintf(clock, sizeof clock, ", up to %d of %d MHz", governor->top_mhz, governor->hardware_mhz);
    else if (governor->top_mhz)
        snprintf(clock, sizeof clock, ", up to %d MHz", governor->top_mhz);
    add(c, "governor", governor->costs_speed ? "advice" : "ok", "%s: %s%s%s", governor->subject, governor->setting,
        clock, governor->costs_speed ? ", which can cost speed" : "");
    snprintf(fix, sizeof fix, "echo %s | sudo tee %s", governor->fast_value, governor->file);
    if (governor->costs_speed) attach_fix(c, fix, NULL);
}

static void check_governors(checkup *c)
{
    const size_t before = json_array_size(c->findings);
    tk_governors_visit("", check_governor, c);
    if (json_array_size(c->findings) == before) add(c, "governor", "absent", "this kernel does not set the clocks");
}

static void check_memory(checkup *c)
{
    const size_t budget_bytes = tk_budget_default_bytes();
    uint64_t total_kib = 0;
    tk_system_field(tk_system_read("", "proc/meminfo", &c->text), "MemTotal:", &total_kib);
    add(c, "memory", budget_bytes < SCANT_BUDGET_BYTES ? "advice" : "ok", "%.1f of %.1f GiB may be used now%s%s",
        (double)budget_bytes / GIB, (double)total_kib * 1024 / GIB,
        tk_cgroup_free_bytes("") == UINT64_MAX ? "" : ", within a cgroup's limit",
        budget_bytes < SCANT_BUDGET_BYTES ? ", which few models fit" : "");
    if (strstr(tk_system_read("", "sys/kernel/mm/transparent_hugepage/enabled", &c->text), "[never]")) {
        add(c, "memory", "advice", "huge pages are off, which can cost speed");
        attach_fix(c, "echo madvise | sudo tee /sys/kernel/mm/transparent_hugepage/enabled", NULL);
    }
}

static struct rlimit limit_of(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit : (struct rlimit){RLIM_INFINITY, RLIM_INFINITY};
}

static const char *limit_text(rlim_t limit, unsigned divisor, const char *unit, char text[32])
{
    if (limit == RLIM_INFINITY) return "unlimited";
    snprintf(text, 32, "%ju%s", (uintmax_t)(limit / divisor), unit);
    return text;
}

static void check_limits(checkup *c)
{
    const struct rlimit files = limit_of(RLIMIT_NOFILE);
    const rlim_t locked = limit_of(RLIMIT_MEMLOCK).rlim_cur, space = limit_of(RLIMIT_AS).rlim_cur;
    char raised[64], fix[96], texts[3][32];
    snprintf(raised, sizeof raised, "%s%s%s", files.rlim_max < SCANT_OPEN_FILES ? " --nofile=65536" : "",
             c->locks_memory && locked != RLIM_INFINITY ? " --memlock=unlimited" : "",
             space != RLIM_INFINITY ? " --as=unlimited" : "");
    add(c, "limits", *raised ? "advice" : "ok", "open files %s, locked memory %s, address space %s",
        limit_text(files.rlim_cur, 1, "", texts[0]), limit_text(locked, 1024, " KiB", texts[1]),
        limit_text(space, TK_MIB, " MiB", texts[2]));
    snprintf(fix, sizeof fix, "sudo prlimit --pid $$%s", raised);
    if (*raised) attach_fix(c, fix, NULL);
}

/* The folder need not exist yet: then it is the nearest one above that must be open to this user. */
static void check_home(checkup *c, const char *home)
{
    char *nearest = tk_strdup(home), *slash;
    while (nearest && access(nearest, F_OK) != 0 && errno == ENOENT && (slash = strrchr(nearest, '/')) && slash[1])
        slash[slash == nearest] = '\0';
    const char *folder = nearest && (strchr(nearest, '/') || access(nearest, F_OK) == 0) ? nearest : ".";
    struct stat facts;
    const bool is_file = stat(folder, &facts) == 0 && !S_ISDIR(facts.st_mode);
    if (!is_file && access(folder, W_OK | X_OK) == 0) {
        add(c, "storage", "ok", "%s", home);
    } else {
        add(c, "storage", "problem", "nothing can be stored in %s: %s", home, strerror(is_file ? ENOTDIR : errno));
        attach_fix(c, "export TROIKA_HOME=\"/var/tmp/troika-$(id -u)\"", NULL);
    }
    tk_free(nearest);
}

static void check_profile(checkup *c, const char *path, bool is_current)
{
    json_t *document = NULL;
    tk_profile profile;
    tk_error err;
    tk_status status = tk_stored_status(tk_document_read(path, TK_PROFILE_FORMAT(0), &document, &err));
    if (status == TK_OK && (status = tk_profile_from_json(document, &profile, &err)) != TK_OK)
        tk_fail_within(&err, status, "%s", path);
    json_decref(document);
    if (status != TK_OK) {
        add(c, "profile", "problem", "%s", err.message);
        attach_fix(c, "rm", path);
        return;
    }
    tk_buffer_truncate(&c->text, 0);
    for (int d = 0; d < profile.n_devices; d++)
        tk_buffer_printf(&c->text, "%s%s", d ? "," : "", profile.devices[d].name);
    add(c, "profile", "ok", "%s: %s, %s", strrchr(path, '/') + 1, tk_buffer_text(&c->text),
        is_current ? "in use" : "for other devices or threads");
}

static int is_json(const struct dirent *entry)
{
    const char *ending = strrchr(entry->d_name, '.');
    return ending && strcmp(ending, ".json") == 0;
}

static void check_profiles(checkup *c, const tk_engine_options *options, const char *home)
{
    tk_machine machine = {0};
    tk_error err;
    char *current = NULL, *folder = tk_format("%s/profiles", home);
    if (tk_engine_describe_machine(options, &machine, &err) == TK_OK)
        tk_calibration_path(&machine, &current, &err);
    else if (options->devices)
        add(c, "devices", "problem", "%s", err.message);

    struct dirent **entries = NULL;
    const int count = folder ? scandir(folder, &entries, is_json, alphasort) : 0;
    for (int i = 0; i < count; i++) {
        char *path = tk_format("%s/%s", folder, entries[i]->d_name);
        if (path) check_profile(c, path, current && strcmp(strrchr(current, '/') + 1, entries[i]->d_name) == 0);
        tk_free(path);
        free(entries[i]);
    }
    free(entries);

    const bool has_choice = machine.in_use & (machine.in_use - 1);
    if (current && access(current, F_OK) != 0) {
        add(c, "profile", has_choice ? "advice" : "absent", "%s",
            has_choice ? "these devices have not been measured" : "none is stored, and one device needs none");
        char fix[48];
        snprintf(fix, sizeof fix, options->threads ? "troika calibrate -t %d" : "troika calibrate", options->threads);
        if (options->devices) strcat(fix, " --devices");
        if (has_choice) attach_fix(c, fix, options->devices);
    }
    tk_free(current);
    tk_free(folder);
}

static void check_storage(checkup *c, const tk_engine_options *options)
{
    char *home;
    tk_error err;
    if (tk_home_path("", &home, &err) != TK_OK) {
        add(c, "storage", "problem", "%s", err.message);
        return;
    }
    for (size_t size = strlen(home); size > 1 && home[size - 1] == '/';) home[--size] = '\0';
    check_home(c, home);
    check_profiles(c, options, home);
    tk_free(home);
}

tk_status tk_checkup_read_rkllm(const char *value, tk_backend_specs *out, tk_error *err)
{
    out->count = 0;
    if (!value) return TK_OK;
    char *upstream = tk_format("npu=rkllm:%s", value);
    const tk_status status =
        upstream ? tk_backend_specs_add_upstream(out, upstream, err) : tk_fail_memory(err, "reading an option");
    tk_free(upstream);
    if (status != TK_OK) return tk_fail_within(err, status, "--rkllm");
    const char *file = out->items[0].file;
    return access(file, R_OK) == 0 ? TK_OK : tk_fail(err, TK_NOT_FOUND, "cannot read %s: %s", file, strerror(errno));
}

json_t *tk_checkup(const tk_engine_options *options, tk_rkllm_subject rkllm, tk_checkup_depth depth)
{
    checkup c = {.findings = json_array()};
    const tk_engine_options these = {
        .threads = TK_MAX(options->threads, 0), .devices = options->devices, .memory_bytes = options->memory_bytes};
    tk_output_wait(depth == TK_CHECKUP_LOOK ? "looking for devices" : "testing the devices");
    check_system(&c);
    check_devices(&c, &these, depth);
    if (rkllm.spec || !these.devices || strcasestr(these.devices, "npu")) check_rkllm(&c, &rkllm, depth);
    check_governors(&c);
    check_memory(&c);
    check_limits(&c);
    check_storage(&c, &these);
    tk_buffer_free(&c.text);
    return c.findings;
}
