#include "runtime/calibration/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <xxhash.h>

#include "base/memory.h"
#include "file/store/document.h"
#include "file/store/home.h"
#include "plan/cost/profile_file.h"
#include "runtime/calibration/calibrate.h"

static uint64_t mix(uint64_t hash, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

/* x86 has a model name, which its first CPU gives; reading on would wake every core to ask for its clock. Arm gives
 * each core's part number. */
static uint64_t cpu_model_hash(void)
{
    uint64_t hash = 0;
    FILE *file = fopen("/proc/cpuinfo", "re");
    bool is_named = false;
    for (char line[256]; file && !is_named && fgets(line, sizeof line, file);) {
        is_named = strncmp(line, "model name", 10) == 0;
        if (is_named || strncmp(line, "CPU part", 8) == 0) hash = mix(hash, line);
    }
    if (file) fclose(file);
    return hash;
}

/* A table shares the profile of the one that its CPUs took before, so that stored profiles stay in use. */
static const char *speed_class(const tk_kernels *kernels)
{
    if (strcmp(kernels->name, "avx512-zen") == 0) return "avx512-vnni";
    return strcmp(kernels->name, "avx-vnni") == 0 ? "avx2" : kernels->name;
}

/* The converter does not count, so that a profile from before it was used still serves. */
static uint64_t fingerprint(const tk_machine *machine)
{
    uint64_t hash = mix(cpu_model_hash(), speed_class(machine->kernels));
    for (int d = 0; d < tk_profile_count_computing(&machine->profile); d++) {
        char device[64];
        snprintf(device, sizeof device, "%s %d", machine->profile.devices[d].name, machine->cores[d].threads);
        hash = mix(hash, device);
        if (machine->drivers[d]) hash = mix(hash, machine->descriptions[d]);
    }
    return hash ? hash : 1;
}

tk_status tk_calibration_path(const tk_machine *machine, char **path, tk_error *err)
{
    char name[48];
    snprintf(name, sizeof name, "profiles/%016" PRIx64 ".json", fingerprint(machine));
    return tk_home_path(name, path, err);
}

static tk_status save(uint64_t label, const tk_profile *profile, const char *path, tk_error *err)
{
    json_t *json = tk_profile_to_json(profile);
    if (!json) return tk_fail_memory(err, "storing the profile");
    tk_profile read_back;
    tk_status status = tk_profile_from_json(json, &read_back, err);
    if (status != TK_OK) tk_fail_within(err, status, "the measured profile cannot be right");
    if (status == TK_OK) status = tk_document_write(path, TK_PROFILE_FORMAT(label), json, err);
    json_decref(json);
    return status;
}

tk_status tk_calibration_save(const tk_machine *machine, const tk_profile *profile, const char *path, tk_error *err)
{
    return save(machine->evidence == TK_MEASURED ? fingerprint(machine) : 0, profile, path, err);
}

static tk_status check_devices(const tk_profile *stored, const tk_profile *present, tk_error *err)
{
    bool same = tk_profile_count_computing(stored) == tk_profile_count_computing(present);
    for (int d = 0; same && d < tk_profile_count_computing(stored); d++)
        same = strcmp(stored->devices[d].name, present->devices[d].name) == 0;
    return same ? TK_OK : tk_fail(err, TK_INVALID, "it lists other devices than those in use");
}

/* A stored profile gives the speeds. What the devices take is as they declare it now. */
static void take_declarations(tk_profile *stored, const tk_profile *present)
{
    const int converter = tk_profile_converter(present);
    if (converter && !tk_profile_converter(stored)) stored->devices[converter] = present->devices[converter];
    stored->n_devices = present->n_devices;
    for (int d = 0; d < present->n_devices; d++) tk_device_take_declared(&stored->devices[d], &present->devices[d]);
}

static tk_status load(const tk_machine *machine, const char *path, tk_profile *out, tk_error *err)
{
    json_t *document;
    const tk_stored found = tk_document_read(path, TK_PROFILE_FORMAT(fingerprint(machine)), &document, err);
    if (found != TK_STORED_OK) return found == TK_STORED_ABSENT ? TK_NOT_FOUND : TK_INVALID;
    tk_status status = tk_profile_from_json(document, out, err);
    json_decref(document);
    if (status == TK_OK) status = check_devices(out, &machine->profile, err);
    if (status == TK_OK) take_declarations(out, &machine->profile);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", path);
}

static bool has_accelerator(const tk_machine *machine)
{
    for (int d = 0; d < machine->profile.n_devices; d++)
        if (machine->profile.devices[d].kind != TK_KIND_CPU) return true;
    return false;
}

static void warn(const tk_log *log, tk_error *err, const char *outcome)
{
    tk_fail(err, TK_OK, "warning: %s; %s", err->message, outcome);
    tk_log_line(log, err->message);
}

bool tk_calibration_load(tk_machine *machine, const tk_log *log)
{
    char *path = NULL;
    tk_profile stored;
    tk_error err;
    tk_status status = tk_calibration_path(machine, &path, &err);
    if (status == TK_OK) status = load(machine, path, &stored, &err);
    if (status == TK_OK)
        machine->profile = stored;
    else if (status != TK_NOT_FOUND)
        warn(log, &err, "this profile is ignored, and 'troika calibrate' replaces it");
    tk_free(path);
    return status == TK_OK;
}

void tk_calibration_ensure(tk_machine *machine, tk_log log, tk_progress progress, tk_progress starting)
{
    /* A device that failed last time may have been only busy. If it fails again, the stored profile stands. */
    const bool is_stored = tk_calibration_load(machine, &log);
    unsigned unmeasured = 0;
    for (int d = 0; d < machine->profile.n_devices; d++)
        unmeasured |= (unsigned)machine->profile.devices[d].is_estimate << d;
    if ((is_stored && !unmeasured) || !has_accelerator(machine)) return;
    const tk_calibration_options quick = {
        1U << TK_Q4_0 | 1U << TK_Q4_K, TK_QUICK_CALIBRATION_BUDGET_S, progress, log, starting, unmeasured};
    tk_calibration result;
    tk_error err;
    if (!is_stored)
        tk_log_line(&log, "note: these devices are measured once, quickly; 'troika calibrate' does it closely");
    const tk_status status = tk_calibrate(machine, &quick, &result, &err);
    if (status != TK_OK) {
        if (status == TK_BUSY) tk_fail(&err, status, "a device does not start"); /* loading the model will say why */
        if (!is_stored) warn(&log, &err, "planning by estimates");
        return;
    }
    char *path = NULL;
    if (tk_calibration_path(machine, &path, &err) != TK_OK ||
        save(fingerprint(machine), &result.profile, path, &err) != TK_OK)
        warn(&log, &err, "the profile is not stored");
    machine->profile = result.profile;
    tk_free(path);
}
