/* A command builds its result as JSON, and draws its tables from that. */
#ifndef TK_RESULT_H
#define TK_RESULT_H

#include <pthread.h>

#include <jansson.h>

#include "base/buffer.h"
#include "plan/strategy/strategy.h"

/* Any bytes, as one printable line. */
json_t *tk_json_line(const char *text);

/* The context of a tk_log that keeps its lines. Start from TK_JSON_LOG_INIT, and release `lines`. */
typedef struct {
    pthread_mutex_t mutex;
    json_t *lines;
} tk_json_log;

#define TK_JSON_LOG_INIT                        \
    {                                           \
        PTHREAD_MUTEX_INITIALIZER, json_array() \
    }

void tk_json_log_line(void *context, const char *line);

/* Adds `value`, which it takes over, to an array, or under `key` to an object. Without memory it releases the container
 * and leaves NULL, which then fails whatever that is put in. */
void tk_json_put(json_t **container, const char *key, json_t *value);

/* Each device's name and its value times `scale`, leaving out zeros. */
json_t *tk_json_by_device(const tk_profile *profile, const double values[TK_MAX_DEVICES], double scale);
json_t *tk_json_device_names(const tk_planner *planner);

/* A column of a table: the number under `key`, or "-" for none. */
void tk_print_cell(tk_buffer *out, const json_t *object, const char *key, int decimals);
void tk_print_device_titles(tk_buffer *out, const json_t *names);
void tk_print_device_cells(tk_buffer *out, const json_t *names, const json_t *object, int decimals);

const char *tk_json_text_at(const json_t *object, const char *key);
double tk_json_number_at(const json_t *object, const char *key);

#endif
