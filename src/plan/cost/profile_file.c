#include "plan/cost/profile_file.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "file/store/document.h"

static const struct {
    const char *name, *text;
} built_in[] = {
#include "built_in_profiles.inc"
};

typedef struct {
    const char *key;
    size_t offset;
    double least, most;
} number_field;

#define FIELD(type, name, least, most)           \
    {                                            \
#name, offsetof(type, name), least, most \
    }

static const number_field chip_numbers[] = {
    FIELD(tk_profile, shared_gb_per_s, 1e-3, 1e6), FIELD(tk_profile, sharing_slowdown, 1, 100),
    FIELD(tk_profile, idle_watts, 0, 1e4),         FIELD(tk_profile, cap_watts, 0, 1e4),
    FIELD(tk_profile, turbo_joules, 0, 1e9),       {0},
};
static const number_field device_numbers[] = {
    FIELD(tk_device_profile, submit_us, 0, 1e6),
    FIELD(tk_device_profile, op_us, 0, 1e6),
    FIELD(tk_device_profile, reconfigure_us, 0, 1e6),
    FIELD(tk_device_profile, input_ns, 0, 1e4),
    FIELD(tk_device_profile, output_ns, 0, 1e4),
    FIELD(tk_device_profile, weight_bits, 1, 32),
    FIELD(tk_device_profile, gb_per_s, 1e-3, 1e6),
    FIELD(tk_device_profile, attention_gmac_per_s, 1e-3, 1e8),
    FIELD(tk_device_profile, row_gvalues_per_s, 1e-3, 1e6),
    FIELD(tk_device_profile, convert_in_ns, 0, 1e4),
    FIELD(tk_device_profile, convert_out_ns, 0, 1e4),
    FIELD(tk_device_profile, convert_slowdown, 1e-3, 1e4),
    FIELD(tk_device_profile, most_weight_gb, 1e-3, 1e6),
    FIELD(tk_device_profile, copy_ns, 0, 1e4),
    FIELD(tk_device_profile, watts, 0, 1e4),
    FIELD(tk_device_profile, peak_gmac_per_s, 1e-3, 1e8),
    FIELD(tk_device_profile, peak_gb_per_s, 1e-3, 1e6),
    {0},
};
static const number_field rate_numbers[] = {
    FIELD(tk_matmul_rate, gmac_per_s, 1e-3, 1e8),
    FIELD(tk_matmul_rate, half_rate_rows, 0, 1e4),
    {0},
};
static const number_field step_numbers[] = {
    FIELD(tk_device_profile, m_step, 1, 4096),
    FIELD(tk_device_profile, k_step, 1, 4096),
    FIELD(tk_device_profile, n_step, 1, 4096),
    {0},
};

static const number_field size_numbers[] = {
    FIELD(tk_device_profile, k_padding, 1, 4096),   FIELD(tk_device_profile, n_padding, 1, 4096),
    FIELD(tk_device_profile, most_k, 1, 1e9),       FIELD(tk_device_profile, least_n, 1, 1e9),
    FIELD(tk_device_profile, most_n, 1, 1e9),       FIELD(tk_device_profile, job_rows, 1, 1e9),
    FIELD(tk_device_profile, segment_k, 1, 1e9),    FIELD(tk_device_profile, tile_rows, 1, 1e9),
    FIELD(tk_device_profile, tile_outputs, 1, 1e9), {0},
};
static const number_field flags[] = {
    FIELD(tk_device_profile, matmul_only, 0, 1), FIELD(tk_device_profile, converts_only, 0, 1),
    FIELD(tk_device_profile, dense_only, 0, 1),  FIELD(tk_device_profile, fixed_shapes, 0, 1),
    FIELD(tk_device_profile, whole_k, 0, 1),     FIELD(tk_device_profile, joins_matmuls, 0, 1),
    FIELD(tk_device_profile, is_estimate, 0, 1), {0},
};

static const number_field *find_field(const number_field *fields, const char *key)
{
    while (fields->key && strcmp(fields->key, key) != 0) fields++;
    return fields->key ? fields : NULL;
}

/* A number may come with its source: {"value": 365, "source": "..."}. */
static tk_status read_number(const number_field *field, const json_t *json, double *out, tk_error *err)
{
    if (json_is_object(json)) json = json_object_get(json, "value");
    *out = json_number_value(json);
    if (!json_is_number(json) || *out < field->least || *out > field->most)
        return tk_fail(err, TK_INVALID, "\"%s\" must be a number from %g to %g", field->key, field->least, field->most);
    return TK_OK;
}

static tk_status read_known_number(const number_field *fields, const char *key, const json_t *json, void *into,
                                   tk_error *err)
{
    const number_field *field = find_field(fields, key);
    if (!field) return tk_fail(err, TK_INVALID, "unknown field \"%s\"", key);
    return read_number(field, json, (double *)((char *)into + field->offset), err);
}

/* A name reaches traces and messages as it is, so it is kept plain. */
static tk_status read_name(const json_t *json, char *out, size_t capacity, tk_error *err)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 :+-_.,()@";
    const char *name = json_string_value(json);
    if (!name || !*name || strlen(name) >= capacity || name[strspn(name, allowed)])
        return tk_fail(err, TK_INVALID, "\"name\" must be 1 to %zu letters, digits or plain punctuation", capacity - 1);
    snprintf(out, capacity, "%s", name);
    return TK_OK;
}

static tk_status read_rate(json_t *json, tk_matmul_rate *rate, tk_error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (json, key, value) TK_TRY(read_known_number(rate_numbers, key, value, rate, err));
    return rate->gmac_per_s ? TK_OK : tk_fail(err, TK_INVALID, "a rate needs \"gmac_per_s\"");
}

/* "any" is the rate of the types that are not named. */
static tk_status read_rates(json_t *json, tk_device_profile *device, tk_error *err)
{
    if (!json_is_object(json)) return tk_fail(err, TK_INVALID, "\"rates\" must be an object, by weight type");
    tk_matmul_rate any = {0};
    const char *key;
    json_t *value;
    json_object_foreach (json, key, value) {
        tk_matmul_rate *rate = strcmp(key, "any") == 0 ? &any : NULL;
        for (int type = 0; type < TK_TYPE_COUNT; type++)
            if (strcasecmp(key, tk_type_describe((tk_type)type).name) == 0) rate = &device->rates[type];
        if (!rate) return tk_fail(err, TK_INVALID, "\"rates\" names the unknown type \"%s\"", key);
        TK_TRY(read_rate(value, rate, err));
    }
    for (int type = 0; type < TK_TYPE_COUNT; type++)
        if (!device->rates[type].gmac_per_s) device->rates[type] = any;
    return TK_OK;
}

static tk_status read_device_field(const char *key, json_t *value, tk_device_profile *device, tk_error *err)
{
    if (strcmp(key, "name") == 0) return read_name(value, device->name, sizeof device->name, err);
    if (strcmp(key, "rates") == 0) return read_rates(value, device, err);
    const number_field *flag = find_field(flags, key);
    if (flag) {
        *(bool *)((char *)device + flag->offset) = json_is_true(value);
        return json_is_boolean(value) ? TK_OK : tk_fail(err, TK_INVALID, "\"%s\" must be true or false", key);
    }
    const number_field *step = find_field(step_numbers, key), *field = step ? step : find_field(size_numbers, key);
    if (!field) return read_known_number(device_numbers, key, value, device, err);
    double number;
    TK_TRY(read_number(field, value, &number, err));
    const int whole = *(int *)((char *)device + field->offset) = (int)number;
    if (whole == number && !(step && whole & (whole - 1))) return TK_OK;
    return tk_fail(err, TK_INVALID, "\"%s\" must be a %s", key, step ? "power of two" : "whole number");
}

/* Plans count on that: a CPU has what the others decline, and groups of cores take over each other's work. */
static bool takes_everything(const tk_device_profile *device)
{
    for (int type = 0; type < TK_TYPE_COUNT; type++)
        if (!device->rates[type].gmac_per_s) return false;
    return !device->matmul_only && !device->dense_only && device->k_step == 1 && device->n_step == 1 &&
           !device->most_k && !device->least_n && !device->most_n && !device->most_weight_gb;
}

static tk_status read_device(json_t *json, tk_device_profile *device, tk_error *err)
{
    *device = (tk_device_profile){.kind = TK_KIND_COUNT, .m_step = 1, .k_step = 1, .n_step = 1};
    const char *key;
    json_t *value;
    json_object_foreach (json, key, value) TK_TRY(read_device_field(key, value, device, err));
    for (int kind = 0; kind < TK_KIND_COUNT; kind++)
        if (strncmp(device->name, tk_device_kind_name((tk_device_kind)kind), 3) == 0 &&
            (!device->name[3] || device->name[3] == ':'))
            device->kind = (tk_device_kind)kind;
    if (device->kind == TK_KIND_COUNT)
        return tk_fail(err, TK_INVALID, "\"name\" must be cpu, gpu or npu, perhaps with a colon and more");
    if (device->fixed_shapes && !device->matmul_only)
        return tk_fail(err, TK_INVALID, "\"fixed_shapes\" needs \"matmul_only\"");
    if (device->converts_only)
        return device->kind == TK_KIND_CPU && !device->matmul_only && device->convert_slowdown
                   ? TK_OK
                   : tk_fail(err, TK_INVALID, "\"converts_only\" needs a cpu with \"convert_slowdown\"");
    /* Older profiles do not name the types that came after AWQ. */
    for (int type = TK_AWQ128 + 1; device->kind == TK_KIND_CPU && type < TK_TYPE_COUNT; type++)
        if (!device->rates[type].gmac_per_s) device->rates[type] = device->rates[TK_IQ4_XS];
    if (device->kind == TK_KIND_CPU && !takes_everything(device))
        return tk_fail(err, TK_INVALID, "a cpu must take every operation, type and shape");
    if (!device->gb_per_s) return tk_fail(err, TK_INVALID, "\"gb_per_s\" is missing");
    if (!device->matmul_only && (!device->attention_gmac_per_s || !device->row_gvalues_per_s))
        return tk_fail(err, TK_INVALID,
                       "\"attention_gmac_per_s\" and \"row_gvalues_per_s\" are needed unless \"matmul_only\" is true");
    return TK_OK;
}

static tk_status read_devices(json_t *json, tk_profile *profile, tk_error *err)
{
    if (json_array_size(json) < 1 || json_array_size(json) > TK_MAX_DEVICES)
        return tk_fail(err, TK_INVALID, "\"devices\" must list 1 to %d devices", TK_MAX_DEVICES);
    for (int i = 0; i < (int)json_array_size(json); i++) {
        const tk_status status =
            read_device(json_array_get(json, (size_t)i), &profile->devices[profile->n_devices++], err);
        if (status != TK_OK) return tk_fail_within(err, status, "device %d", i + 1);
        if (profile->devices[i].converts_only && (i == 0 || i + 1 < (int)json_array_size(json)))
            return tk_fail(err, TK_INVALID, "a device with \"converts_only\" must come last, after the others");
        for (int j = 0; j < i; j++)
            if (strcasecmp(profile->devices[i].name, profile->devices[j].name) == 0)
                return tk_fail(err, TK_INVALID, "two devices are named \"%s\"", profile->devices[i].name);
    }
    return profile->devices[0].kind == TK_KIND_CPU ? TK_OK : tk_fail(err, TK_INVALID, "the first device must be a cpu");
}

tk_status tk_profile_from_json(const json_t *document, tk_profile *out, tk_error *err)
{
    static const char *const elsewhere[] = {"format", "version", "fingerprint", "notes", "name", "devices"};
    *out = (tk_profile){.sharing_slowdown = 1};
    TK_TRY(read_name(json_object_get(document, "name"), out->name, sizeof out->name, err));
    TK_TRY(read_devices(json_object_get(document, "devices"), out, err));
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)document, key, value) {
        bool is_number = true;
        for (size_t i = 0; i < TK_COUNT(elsewhere); i++) is_number &= strcmp(key, elsewhere[i]) != 0;
        if (is_number) TK_TRY(read_known_number(chip_numbers, key, value, out, err));
    }
    if (out->cap_watts && out->cap_watts <= out->idle_watts)
        return tk_fail(err, TK_INVALID, "\"cap_watts\" must be above \"idle_watts\"");
    return TK_OK;
}

tk_status tk_profile_find(const char *chip, tk_profile *out, tk_error *err)
{
    const char *text = NULL;
    char names[256] = "";
    for (size_t i = 0; i < TK_COUNT(built_in); i++) {
        if (strcasecmp(chip, built_in[i].name) == 0) text = built_in[i].text;
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", built_in[i].name);
    }
    json_t *document;
    const tk_stored found = text ? tk_document_parse(chip, text, strlen(text), TK_PROFILE_FORMAT(0), &document, err)
                                 : tk_document_read(chip, TK_PROFILE_FORMAT(0), &document, err);
    if (found == TK_STORED_ABSENT)
        return tk_fail(err, TK_NOT_FOUND, "unknown chip \"%s\": want %sor a profile file", chip, names);
    TK_TRY(tk_stored_status(found));
    const tk_status status = tk_profile_from_json(document, out, err);
    json_decref(document);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "profile %s", chip);
}

/* Returns `object`, or NULL after releasing it. Zeros are left out, as they read back the same. */
static json_t *with_numbers(json_t *object, const number_field *fields, const void *from)
{
    for (; object && fields->key; fields++) {
        const double value = *(const double *)((const char *)from + fields->offset);
        if (value && json_object_set_new(object, fields->key, json_real(value)) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

static json_t *device_to_json(const tk_device_profile *device)
{
    json_t *rates = json_object();
    bool stored = true;
    for (int type = 0; type < TK_TYPE_COUNT; type++)
        if (device->rates[type].gmac_per_s)
            stored &= json_object_set_new(rates, tk_type_describe((tk_type)type).name,
                                          with_numbers(json_object(), rate_numbers, &device->rates[type])) == 0;
    json_t *json = json_pack("{s:s, s:b, s:i, s:i, s:i}", "name", device->name, "matmul_only", device->matmul_only,
                             "m_step", device->m_step, "k_step", device->k_step, "n_step", device->n_step);
    for (const number_field *flag = flags; flag->key; flag++)
        if (*(const bool *)((const char *)device + flag->offset))
            stored &= json_object_set_new(json, flag->key, json_true()) == 0;
    for (const number_field *field = size_numbers; field->key; field++) {
        const int size = *(const int *)((const char *)device + field->offset);
        if (size) stored &= json_object_set_new(json, field->key, json_integer(size)) == 0;
    }
    if (json_object_set_new(json, "rates", rates) == 0 && stored) return with_numbers(json, device_numbers, device);
    json_decref(json);
    return NULL;
}

json_t *tk_profile_to_json(const tk_profile *profile)
{
    json_t *json = with_numbers(json_pack("{s:s, s:[]}", "name", profile->name, "devices"), chip_numbers, profile);
    for (int i = 0; json && i < profile->n_devices; i++)
        if (json_array_append_new(json_object_get(json, "devices"), device_to_json(&profile->devices[i])) != 0) {
            json_decref(json);
            return NULL;
        }
    return json;
}
