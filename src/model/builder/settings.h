/* Checked values from GGUF metadata or from an object of config.json, behind one interface.
 *
 * A key that is NULL, absent or JSON's null gives the fallback. A bad value is recorded in `first` and gives a
 * harmless one, within the range asked for, so that callers need not check each read. */
#ifndef TK_SETTINGS_H
#define TK_SETTINGS_H

#include <stdbool.h>

#include <jansson.h>

#include "file/tensor/gguf.h"
#include "model/builder/first_error.h"

typedef struct {
    const tk_gguf *gguf; /* NULL for config.json */
    const json_t *json;  /* may be NULL too: then every key is absent */
    char prefix[96];     /* of a key's full name: "llama.", "text_config.rope_scaling." */
    tk_first_error *first;
} tk_settings;

#define TK_REQUIRED (-1) /* as a fallback: the key must be there */

/* The spelling that these settings use. */
static inline const char *tk_settings_key(const tk_settings *settings, const char *gguf_key, const char *json_key)
{
    return settings->gguf ? gguf_key : json_key;
}

bool tk_settings_has(const tk_settings *settings, const char *key);
bool tk_settings_is_null(const tk_settings *settings, const char *key);
bool tk_settings_is_list(const tk_settings *settings, const char *key);

/* `key`, unless only its other spelling is set. */
static inline const char *tk_settings_either(const tk_settings *settings, const char *key, const char *other)
{
    return !tk_settings_has(settings, key) && tk_settings_has(settings, other) ? other : key;
}

int tk_settings_int(const tk_settings *settings, const char *key, int fallback, int min, int max);
/* The same for a setting that is one number for all `count` layers, or a list with one for each. */
int tk_settings_layer_int(const tk_settings *settings, const char *key, int layer, int count, int fallback, int min,
                          int max);
double tk_settings_positive(const tk_settings *settings, const char *key, double fallback); /* also as a float */
/* The same, but null, which is also how NaN reads, is an error. */
double tk_settings_never_null(const tk_settings *settings, const char *key, double fallback);
bool tk_settings_flag(const tk_settings *settings, const char *key, bool fallback);

/* True if the key holds anything but zero or false. */
bool tk_settings_is_on(const tk_settings *settings, const char *key);

typedef struct {
    char text[64]; /* cut short if need be */
} tk_word;

tk_word tk_settings_word(const tk_settings *settings, const char *key, const char *fallback);

/* Required lists of exactly `count` items. A flag in config.json is one of two words. */
void tk_settings_positives(const tk_settings *settings, const char *key, int count, float *out);
void tk_settings_flags(const tk_settings *settings, const char *key, const char *off, const char *on, int count,
                       bool *out);

/* The JSON object under `key`. */
tk_settings tk_settings_within(const tk_settings *settings, const char *key);

/* Records "<key> is <its value>: <reason>". */
void tk_settings_refuse(const tk_settings *settings, const char *key, tk_status status, const char *reason_format, ...)
    TK_PRINTF(4);

#endif
