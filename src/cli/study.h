/* What the commands that predict share. Each builds its result as JSON, and draws its tables from that. */
#ifndef TK_STUDY_H
#define TK_STUDY_H

#include <jansson.h>

#include "cli/planning.h"
#include "plan/recipe.h"

#define TK_MAX_STUDIED_TOKENS (1 << 20)

/* A model on its devices' profile and a virtual clock, without weights. Start from {0}. */
typedef struct {
    tk_checkpoint *checkpoint;
    tk_runner runner;
} tk_study;

/* The study is closed after a failure too. */
tk_status tk_study_open(tk_study *study, const char *model, const tk_planning *planning, int n_tokens, tk_error *err);
tk_status tk_study_close(tk_study *study, tk_status status, tk_error *err);

/* Layers repeat: the first operation with this one's name, weight shape and type, and rows in this pass. */
int tk_first_alike(const tk_costs *costs, const tk_micro_batch *pass, int op);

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
