#include "service/route/rules.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "file/store/document.h"

#define MAX_COEFFICIENT 1e30 /* so that no prediction overflows */

static const tk_store_format format = {.kind = "router", .version = 1};

tk_status tk_rules_fit(const tk_observations *observations, bool with_pcar, tk_rules *out, tk_error *err)
{
    *out = (tk_rules){.backends = observations->backends};
    for (int b = 0; b < out->backends.count; b++) {
        out->curves[b] = tk_curve_fit(observations->workloads, observations->n_workloads, b);
        out->with_curve |= 1U << b;
        if (!with_pcar) continue;
        if (tk_pcar_fit(observations->workloads, observations->n_workloads, b, &out->pcar[b], err) != TK_OK)
            return tk_fail(err, TK_INVALID,
                           "cannot determine PCAR for the back end \"%s\": %s; vary p, g and p_cache more, or pass "
                           "--no-pcar",
                           out->backends.names[b], err->message);
        out->with_pcar |= 1U << b;
    }
    return tk_psr_fit(observations, &out->psr, err);
}

void tk_rules_free(tk_rules *rules)
{
    tk_psr_free(&rules->psr);
}

static bool put_numbers(json_t *object, const char *key, const double *numbers, int count)
{
    json_t *array = json_array();
    bool stored = json_object_set_new(object, key, array) == 0;
    for (int i = 0; stored && i < count; i++) stored = json_array_append_new(array, json_real(numbers[i])) == 0;
    return stored;
}

static json_t *threshold_to_json(int threshold)
{
    return threshold == TK_PSR_NEVER ? json_null() : json_integer(threshold);
}

static bool put_psr(json_t *root, const tk_rules *rules)
{
    const tk_psr *psr = &rules->psr;
    for (size_t i = 0; i < psr->n_rules; i++) {
        char key[16];
        snprintf(key, sizeof key, "%d", psr->rules[i].output);
        if (json_object_set_new(json_object_get(root, "psr"), key, threshold_to_json(psr->rules[i].threshold)))
            return false;
    }
    return psr->n_rules == 0 ||
           !json_object_update_new(root, json_pack("{s:[s, s], s:o}", "psr_backends", rules->backends.names[psr->below],
                                                   rules->backends.names[psr->above], "prompt_only",
                                                   threshold_to_json(psr->prompt_only)));
}

json_t *tk_rules_to_json(const tk_rules *rules)
{
    json_t *root = json_pack("{s:{}, s:{}, s:{}}", "pcar", "psr", "adaptive");
    bool stored = root && put_psr(root, rules);
    for (int b = 0; stored && b < rules->backends.count; b++) {
        const char *name = rules->backends.names[b];
        if (rules->with_pcar >> b & 1)
            stored = put_numbers(json_object_get(root, "pcar"), name, rules->pcar[b].beta, TK_PCAR_TERMS);
        if (stored && rules->with_curve >> b & 1)
            stored =
                put_numbers(json_object_get(root, "adaptive"), name, rules->curves[b].coefficients, TK_CURVE_TERMS);
    }
    if (stored) return root;
    json_decref(root);
    return NULL;
}

tk_status tk_rules_write(const char *path, const json_t *content, tk_error *err)
{
    return tk_document_write(path, &format, content, err);
}

static tk_status enlist(tk_backend_names *backends, const char *name, int *index, tk_error *err)
{
    if (!name || !*name || strlen(name) >= TK_MAX_BACKEND_NAME)
        return tk_fail(err, TK_INVALID, "a back end's name must have 1 to %d bytes", TK_MAX_BACKEND_NAME - 1);
    *index = tk_backend_find(backends, name);
    if (*index >= 0) return TK_OK;
    if (backends->count == TK_MAX_BACKENDS)
        return tk_fail(err, TK_LIMIT, "over the limit of %d back ends", TK_MAX_BACKENDS);
    *index = backends->count++;
    memcpy(backends->names[*index], name, strlen(name) + 1);
    return TK_OK;
}

static bool read_numbers(const json_t *array, double min, double *out, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        out[i] = json_number_value(json_array_get(array, i));
        if (!json_is_number(json_array_get(array, i)) || out[i] < min || fabs(out[i]) > MAX_COEFFICIENT) return false;
    }
    return json_array_size(array) == count;
}

static tk_status read_models(const json_t *root, tk_rules *rules, tk_error *err)
{
    const char *name;
    json_t *numbers;
    int b = 0;
    json_object_foreach (json_object_get(root, "pcar"), name, numbers) {
        TK_TRY(enlist(&rules->backends, name, &b, err));
        if (!read_numbers(numbers, -INFINITY, rules->pcar[b].beta, TK_PCAR_TERMS))
            return tk_fail(err, TK_INVALID, "pcar.%s must be %d numbers within %g of 0", name, TK_PCAR_TERMS,
                           MAX_COEFFICIENT);
        rules->with_pcar |= 1U << b;
    }
    json_object_foreach (json_object_get(root, "adaptive"), name, numbers) {
        TK_TRY(enlist(&rules->backends, name, &b, err));
        if (!read_numbers(numbers, 0, rules->curves[b].coefficients, TK_CURVE_TERMS))
            return tk_fail(err, TK_INVALID, "adaptive.%s must be %d numbers up to %g, none negative", name,
                           TK_CURVE_TERMS, MAX_COEFFICIENT);
        rules->with_curve |= 1U << b;
    }
    return TK_OK;
}

static bool read_threshold(const json_t *value, int *out)
{
    const json_int_t tokens = json_integer_value(value);
    *out = json_is_integer(value) ? (int)tokens : TK_PSR_NEVER;
    return json_is_null(value) || (json_is_integer(value) && tokens >= 0 && tokens <= TK_MAX_SHAPE_TOKENS);
}

static int compare_outputs(const void *a, const void *b)
{
    return ((const tk_psr_rule *)a)->output - ((const tk_psr_rule *)b)->output;
}

static tk_status read_psr(const json_t *root, tk_rules *rules, tk_error *err)
{
    json_t *table = json_object_get(root, "psr"), *value;
    const json_t *pair = json_object_get(root, "psr_backends");
    tk_psr *psr = &rules->psr;
    if (json_object_size(table) == 0) return TK_OK;
    if (pair && json_array_size(pair) != 2) return tk_fail(err, TK_INVALID, "psr_backends must be two names");
    TK_TRY(enlist(&rules->backends, pair ? json_string_value(json_array_get(pair, 0)) : "cpu", &psr->below, err));
    TK_TRY(enlist(&rules->backends, pair ? json_string_value(json_array_get(pair, 1)) : "npu", &psr->above, err));
    psr->prompt_only = TK_PSR_NEVER; /* a baseline for `route eval`, which fits its own */
    psr->rules = tk_calloc(json_object_size(table), sizeof *psr->rules);
    if (!psr->rules) return tk_fail_memory(err, "reading a router");

    const char *key;
    json_object_foreach (table, key, value) {
        char *end;
        const long output = strtol(key, &end, 10);
        tk_psr_rule *rule = &psr->rules[psr->n_rules++];
        if (end == key || *end || output < 0 || output > TK_MAX_SHAPE_TOKENS ||
            !read_threshold(value, &rule->threshold))
            return tk_fail(err, TK_INVALID,
                           "psr.%.40s must give an output length a prompt length or null, each up to %d", key,
                           TK_MAX_SHAPE_TOKENS);
        rule->output = (int)output;
    }
    qsort(psr->rules, psr->n_rules, sizeof *psr->rules, compare_outputs);
    return TK_OK;
}

static tk_status read_content(const json_t *root, tk_rules *rules, tk_error *err)
{
    for (const char *const *key = (const char *const[]){"pcar", "psr", "adaptive", NULL}; *key; key++)
        if (json_object_get(root, *key) && !json_is_object(json_object_get(root, *key)))
            return tk_fail(err, TK_INVALID, "%s must be an object", *key);
    TK_TRY(read_models(root, rules, err));
    return read_psr(root, rules, err);
}

tk_status tk_rules_read(const char *path, tk_rules *out, tk_error *err)
{
    *out = (tk_rules){0};
    json_t *root;
    TK_TRY(tk_stored_status(tk_document_read(path, &format, &root, err)));
    const tk_status status = read_content(root, out, err);
    json_decref(root);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", path);
}
