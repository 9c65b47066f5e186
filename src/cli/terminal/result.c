#include "cli/terminal/result.h"

json_t *tk_json_line(const char *text)
{
    tk_error line;
    tk_fail(&line, TK_OK, "%s", text);
    return json_string(line.message);
}

void tk_json_log_line(void *context, const char *line)
{
    tk_json_log *log = context;
    pthread_mutex_lock(&log->mutex);
    tk_json_put(&log->lines, NULL, tk_json_line(line));
    pthread_mutex_unlock(&log->mutex);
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
