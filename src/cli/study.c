#include "cli/study.h"

#include <string.h>

#include "cli/locate.h"

tk_status tk_study_open(tk_study *study, const char *model, const tk_planning *planning, int n_tokens, tk_error *err)
{
    tk_planning predicting = *planning;
    predicting.engine.predicts = true;
    predicting.engine.context = n_tokens;
    TK_TRY(tk_locate_checkpoint(model, &study->checkpoint, err));
    return tk_runner_open(&study->runner, study->checkpoint, &predicting, err);
}

tk_status tk_study_close(tk_study *study, tk_status status, tk_error *err)
{
    status = tk_runner_close(&study->runner, status, err);
    tk_checkpoint_destroy(study->checkpoint);
    return status;
}

static bool are_alike(const tk_costs *costs, const tk_micro_batch *pass, const tk_op *a, const tk_op *b)
{
    if (a->kind != b->kind || tk_rows_for(pass, a) != tk_rows_for(pass, b) || strcmp(a->name, b->name) != 0)
        return false;
    if (a->kind != TK_OP_MATMUL) return true;
    const tk_matrix *matrices = costs->model->matrices;
    return matrices[a->matrix].k == matrices[b->matrix].k && matrices[a->matrix].n == matrices[b->matrix].n &&
           costs->types[a->matrix] == costs->types[b->matrix];
}

int tk_first_alike(const tk_costs *costs, const tk_micro_batch *pass, int op)
{
    int first = 0;
    while (!are_alike(costs, pass, &costs->model->ops[first], &costs->model->ops[op])) first++;
    return first;
}

void tk_json_put(json_t **container, const char *key, json_t *value)
{
    if ((key ? json_object_set_new(*container, key, value) : json_array_append_new(*container, value)) == 0) return;
    json_decref(*container);
    *container = NULL;
}

json_t *tk_json_by_device(const tk_profile *profile, const double values[TK_MAX_DEVICES], double scale)
{
    json_t *object = json_object();
    for (int d = 0; d < profile->n_devices; d++)
        if (values[d]) tk_json_put(&object, profile->devices[d].name, json_real(values[d] * scale));
    return object;
}

json_t *tk_json_device_names(const tk_planner *planner)
{
    json_t *names = json_array();
    for (int d = 0; d < planner->costs.profile->n_devices; d++)
        if (planner->devices >> d & 1) tk_json_put(&names, NULL, json_string(planner->costs.profile->devices[d].name));
    return names;
}

void tk_print_cell(tk_buffer *out, const json_t *object, const char *key, int decimals)
{
    const json_t *value = json_object_get(object, key);
    if (json_is_number(value))
        tk_buffer_printf(out, " %9.*f", decimals, json_number_value(value));
    else
        tk_buffer_printf(out, " %9s", "-");
}

void tk_print_device_titles(tk_buffer *out, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        tk_buffer_printf(out, " %9s", json_string_value(json_array_get(names, i)));
}

void tk_print_device_cells(tk_buffer *out, const json_t *names, const json_t *object, int decimals)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        tk_print_cell(out, object, json_string_value(json_array_get(names, i)), decimals);
}

const char *tk_json_text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

double tk_json_number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}
