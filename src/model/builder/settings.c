/* Checked values from GGUF metadata or config.json. */
#include "model/builder/settings.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

typedef enum { ABSENT, NUMBER, FLAG, TEXT, LIST, OBJECT, NOTHING } value_kind;

typedef struct {
    value_kind kind;
    double number; /* of a NUMBER or a FLAG; a LIST's length */
    tk_word word;
    const tk_gguf_value *gguf_list;
    const json_t *json;
} value;

static value text_value(const char *text, size_t size)
{
    value result = {.kind = TEXT};
    memcpy(result.word.text, text, TK_MIN(size, sizeof result.word.text - 1));
    return result;
}

static value json_value(const json_t *json)
{
    if (!json) return (value){.kind = ABSENT};
    if (json_is_number(json)) return (value){.kind = NUMBER, .number = json_number_value(json)};
    if (json_is_boolean(json)) return (value){.kind = FLAG, .number = json_is_true(json)};
    if (json_is_string(json)) return text_value(json_string_value(json), json_string_length(json));
    if (json_is_array(json)) return (value){.kind = LIST, .number = (double)json_array_size(json), .json = json};
    return (value){.kind = json_is_object(json) ? OBJECT : NOTHING, .json = json};
}

static value gguf_item(const tk_gguf_value *gguf, size_t index)
{
    double number;
    tk_gguf_string text;
    if (tk_gguf_number(gguf, index, &number)) return (value){.kind = NUMBER, .number = number};
    if (tk_gguf_text(gguf, index, &text)) return text_value(text.data, text.size);
    return (value){.kind = OBJECT};
}

static value find(const tk_settings *settings, const char *key)
{
    if (!key) return (value){.kind = ABSENT};
    if (!settings->gguf) return json_value(json_object_get(settings->json, key));
    char name[2 * sizeof settings->prefix];
    snprintf(name, sizeof name, "%s%s", settings->prefix, key);
    const tk_gguf_value *gguf = tk_gguf_find(settings->gguf, name);
    if (!gguf) return (value){.kind = ABSENT};
    if (!tk_gguf_is_array(gguf)) return gguf_item(gguf, 0);
    return (value){.kind = LIST, .number = (double)tk_gguf_length(gguf), .gguf_list = gguf};
}

static value list_item(const value *list, int index)
{
    return list->gguf_list ? gguf_item(list->gguf_list, index) : json_value(json_array_get(list->json, index));
}

static bool is_unset(const value *found)
{
    return found->kind == ABSENT || found->kind == NOTHING;
}

static bool is_positive(const value *found)
{
    return found->kind == NUMBER && found->number >= FLT_MIN && found->number <= FLT_MAX;
}

static bool is_flag(const value *found)
{
    return found->kind == FLAG || (found->kind == NUMBER && (found->number == 0 || found->number == 1));
}

static void refuse(const tk_settings *settings, const char *key, const value *found, tk_status status,
                   const char *reason)
{
    char shown[sizeof found->word.text + 2] = "";
    switch (found->kind) {
    case ABSENT: strcpy(shown, "missing"); break;
    case NUMBER: snprintf(shown, sizeof shown, "%.12g", found->number); break;
    case FLAG: strcpy(shown, found->number != 0 ? "true" : "false"); break;
    case TEXT: snprintf(shown, sizeof shown, "\"%s\"", found->word.text); break;
    case LIST: snprintf(shown, sizeof shown, "a list of %.0f", found->number); break;
    case OBJECT: strcpy(shown, "an object"); break;
    case NOTHING: strcpy(shown, "null"); break;
    }
    TK_FAIL_FIRST(settings->first, status, "%s%s%s is %s: %s", settings->gguf ? "" : "config.json: ", settings->prefix,
                  key, shown, reason);
}

static void refuse_item(const tk_settings *settings, const char *key, int index, const value *item, tk_status status,
                        const char *reason)
{
    char name[sizeof settings->prefix];
    snprintf(name, sizeof name, "%s[%d]", key, index);
    refuse(settings, name, item, status, reason);
}

void tk_settings_refuse(const tk_settings *settings, const char *key, tk_status status, const char *reason_format, ...)
{
    char reason[256];
    va_list arguments;
    va_start(arguments, reason_format);
    vsnprintf(reason, sizeof reason, reason_format, arguments);
    va_end(arguments);
    const value found = find(settings, key);
    refuse(settings, key, &found, status, reason);
}

bool tk_settings_has(const tk_settings *settings, const char *key)
{
    const value found = find(settings, key);
    return !is_unset(&found);
}

bool tk_settings_is_null(const tk_settings *settings, const char *key)
{
    return find(settings, key).kind == NOTHING;
}

bool tk_settings_is_list(const tk_settings *settings, const char *key)
{
    return find(settings, key).kind == LIST;
}

bool tk_settings_is_on(const tk_settings *settings, const char *key)
{
    const value found = find(settings, key);
    return found.kind == NUMBER || found.kind == FLAG ? found.number != 0 : !is_unset(&found);
}

int tk_settings_int(const tk_settings *settings, const char *key, int fallback, int min, int max)
{
    const value found = find(settings, key);
    if (is_unset(&found) && fallback != TK_REQUIRED) return fallback;
    const bool whole = found.kind == NUMBER && found.number == floor(found.number);
    if (whole && found.number >= min && found.number <= max) return (int)found.number;
    tk_settings_refuse(settings, key, whole && found.number > max ? TK_LIMIT : TK_INVALID,
                       "want a whole number from %d to %d", min, max);
    return TK_MAX(min, 1);
}

double tk_settings_positive(const tk_settings *settings, const char *key, double fallback)
{
    const value found = find(settings, key);
    if (is_unset(&found) && fallback != TK_REQUIRED) return fallback;
    if (is_positive(&found)) return found.number;
    refuse(settings, key, &found, TK_INVALID, "want a finite positive number");
    return 1;
}

double tk_settings_never_null(const tk_settings *settings, const char *key, double fallback)
{
    return tk_settings_positive(settings, key, tk_settings_is_null(settings, key) ? TK_REQUIRED : fallback);
}

bool tk_settings_flag(const tk_settings *settings, const char *key, bool fallback)
{
    const value found = find(settings, key);
    if (is_flag(&found)) return found.number != 0;
    if (!is_unset(&found)) refuse(settings, key, &found, TK_INVALID, "want true or false");
    return fallback;
}

tk_word tk_settings_word(const tk_settings *settings, const char *key, const char *fallback)
{
    const value found = find(settings, key);
    if (found.kind == TEXT) return found.word;
    if (!is_unset(&found)) refuse(settings, key, &found, TK_INVALID, "want a string");
    return text_value(fallback, strlen(fallback)).word;
}

static bool find_list(const tk_settings *settings, const char *key, int count, value *list)
{
    *list = find(settings, key);
    if (list->kind == LIST && list->number == count) return true;
    tk_settings_refuse(settings, key, TK_INVALID, "want a list of %d", count);
    return false;
}

int tk_settings_layer_int(const tk_settings *settings, const char *key, int layer, int count, int fallback, int min,
                          int max)
{
    if (!tk_settings_is_list(settings, key)) return tk_settings_int(settings, key, fallback, min, max);
    value list;
    if (!find_list(settings, key, count, &list)) return TK_MAX(min, 1);
    const value item = list_item(&list, layer);
    if (item.kind == NUMBER && item.number == floor(item.number) && item.number >= min && item.number <= max)
        return (int)item.number;
    char reason[64];
    snprintf(reason, sizeof reason, "want a whole number from %d to %d", min, max);
    refuse_item(settings, key, layer, &item, TK_INVALID, reason);
    return TK_MAX(min, 1);
}

void tk_settings_positives(const tk_settings *settings, const char *key, int count, float *out)
{
    value list;
    if (!find_list(settings, key, count, &list)) return;
    for (int i = 0; i < count; i++) {
        const value item = list_item(&list, i);
        if (is_positive(&item))
            out[i] = (float)item.number;
        else
            refuse_item(settings, key, i, &item, TK_INVALID, "want a finite positive number");
    }
}

void tk_settings_flags(const tk_settings *settings, const char *key, const char *off, const char *on, int count,
                       bool *out)
{
    value list;
    if (!find_list(settings, key, count, &list)) return;
    char reason[128];
    snprintf(reason, sizeof reason, "want %s or %s", settings->gguf ? "false" : off, settings->gguf ? "true" : on);
    for (int i = 0; i < count; i++) {
        const value item = list_item(&list, i);
        out[i] = settings->gguf ? item.number == 1 : strcmp(item.word.text, on) == 0;
        const bool known = settings->gguf ? is_flag(&item) : out[i] || strcmp(item.word.text, off) == 0;
        if (!known) refuse_item(settings, key, i, &item, item.kind == TEXT ? TK_UNSUPPORTED : TK_INVALID, reason);
    }
}

tk_settings tk_settings_within(const tk_settings *settings, const char *key)
{
    const value found = find(settings, key);
    if (found.kind != OBJECT && !is_unset(&found)) refuse(settings, key, &found, TK_INVALID, "want an object");
    tk_settings inner = *settings;
    inner.json = found.kind == OBJECT ? found.json : NULL;
    const size_t used = strlen(inner.prefix);
    snprintf(inner.prefix + used, sizeof inner.prefix - used, "%s.", key);
    return inner;
}
