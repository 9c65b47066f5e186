#include "server/request/fields.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"

json_t *tk_field(const tk_fields *fields, const char *name)
{
    json_t *value = json_object_get(fields->object, name);
    return json_is_null(value) ? NULL : value;
}

static void refuse(const tk_fields *fields, const char *name, const char *code, const char *reason)
{
    char path[sizeof fields->fault->param];
    snprintf(path, sizeof path, "%s%s%s", fields->name ? fields->name : "", fields->name ? "." : "", name);
    tk_fault_set(fields->fault, 400, code, path, "%s %s", path, reason);
}

static void refuse_as(const tk_fields *fields, const char *name, const char *code, const char *format,
                      va_list arguments)
{
    tk_error reason;
    vsnprintf(reason.message, sizeof reason.message, format, arguments);
    refuse(fields, name, code, reason.message);
}

void tk_field_refuse(const tk_fields *fields, const char *name, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    refuse_as(fields, name, "invalid_value", format, arguments);
    va_end(arguments);
}

void tk_field_unsupported(const tk_fields *fields, const char *name, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    refuse_as(fields, name, "unsupported_parameter", format, arguments);
    va_end(arguments);
}

bool tk_field_require(const tk_fields *fields, const char *name)
{
    if (tk_field(fields, name)) return true;
    refuse(fields, name, "missing_required_parameter", "is required");
    return false;
}

static json_t *typed_field(const tk_fields *fields, const char *name, json_type type, const char *reason)
{
    json_t *value = tk_field(fields, name);
    if (!value || json_typeof(value) == type) return value;
    refuse(fields, name, "invalid_type", reason);
    return NULL;
}

void tk_field_bool(const tk_fields *fields, const char *name, bool *out)
{
    if (json_is_false(tk_field(fields, name)))
        *out = false;
    else if (typed_field(fields, name, JSON_TRUE, "must be true or false"))
        *out = true;
}

void tk_field_float(const tk_fields *fields, const char *name, double min, double max, float *out)
{
    const json_t *value = tk_field(fields, name);
    if (!value) return;
    const double number = json_number_value(value);
    if (json_is_number(value) && number >= min && number <= max)
        *out = (float)number;
    else
        tk_field_refuse(fields, name, "must be a number from %g to %g", min, max);
}

void tk_field_int(const tk_fields *fields, const char *name, int min, int *out)
{
    const json_t *value = tk_field(fields, name);
    if (!value) return;
    const double number = json_number_value(value);
    if (json_is_number(value) && number == floor(number) && number >= min)
        *out = (int)fmin(number, INT_MAX);
    else
        tk_field_refuse(fields, name, "must be a whole number, %d or more", min);
}

json_t *tk_field_text(const tk_fields *fields, const char *name)
{
    return typed_field(fields, name, JSON_STRING, "must be a string");
}

const char *tk_field_word(const tk_fields *fields, const char *name)
{
    const json_t *value = tk_field_text(fields, name);
    if (!value || strlen(json_string_value(value)) == json_string_length(value)) return json_string_value(value);
    tk_field_refuse(fields, name, "must not hold \\u0000");
    return NULL;
}

const char *tk_field_needed_word(const tk_fields *fields, const char *name)
{
    const char *word = tk_field_require(fields, name) ? tk_field_word(fields, name) : NULL;
    return word ? word : "";
}

json_t *tk_field_array(const tk_fields *fields, const char *name)
{
    return typed_field(fields, name, JSON_ARRAY, "must be an array");
}

tk_fields tk_field_object(const tk_fields *fields, const char *name)
{
    return (tk_fields){typed_field(fields, name, JSON_OBJECT, "must be an object"), fields->fault, name};
}

bool tk_field_next(tk_field_items *items)
{
    const tk_fields *holder = items->holder;
    const json_t *item = json_array_get(tk_field_array(holder, items->name), items->next);
    if (!item || tk_faulted(holder->fault)) return false;
    snprintf(items->path, sizeof items->path, "%.48s%s%.20s[%zu]", holder->name ? holder->name : "",
             holder->name ? "." : "", items->name, items->next++);
    items->item = (tk_fields){item, holder->fault, items->path};
    if (!json_is_object(item))
        tk_fault_set(holder->fault, 400, "invalid_type", items->path, "%s must be an object", items->path);
    return json_is_object(item);
}

int tk_field_choice(const tk_fields *fields, const char *name, const char *const *words)
{
    const char *word = tk_field_word(fields, name);
    if (!word) return -1;
    for (int i = 0; words[i]; i++)
        if (!strcmp(word, words[i])) return i;
    tk_buffer list = {0};
    for (int i = 0; words[i]; i++)
        tk_buffer_printf(&list, "%s%s", i == 0 ? "" : words[i + 1] ? ", " : " or ", words[i]);
    tk_field_refuse(fields, name, "must be %s, not \"%.60s\"", tk_buffer_text(&list), word);
    tk_buffer_free(&list);
    return -1;
}

static bool is_empty(const json_t *value)
{
    if (json_is_string(value)) return json_string_length(value) == 0;
    return !value || (json_is_array(value) && json_array_size(value) == 0);
}

static bool is_neutral(const json_t *value, const char *neutral_text)
{
    json_t *neutral = neutral_text ? json_loads(neutral_text, JSON_DECODE_ANY, NULL) : NULL;
    const bool numbers = json_is_number(value) && json_is_number(neutral);
    const bool equal = numbers ? json_number_value(value) == json_number_value(neutral) : json_equal(value, neutral);
    json_decref(neutral);
    return equal;
}

void tk_fields_refuse_unsupported(const tk_fields *fields, const tk_unsupported *table)
{
    for (const tk_unsupported *row = table; row->name; row++) {
        const json_t *value = tk_field(fields, row->name);
        if (is_empty(value) || is_neutral(value, row->neutral)) continue;
        tk_field_unsupported(fields, row->name, "is not supported: leave it out%s%s", row->neutral ? ", or send " : "",
                             row->neutral ? row->neutral : "");
    }
}
