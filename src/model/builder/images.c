#include "model/builder/images.h"

#include <stdio.h>

int tk_read_short_list(const tk_settings *settings, const char *key, int *out, int most)
{
    char name[2 * sizeof settings->prefix];
    snprintf(name, sizeof name, "%s%s", settings->prefix, key);
    if (!tk_settings_is_list(settings, key)) return 0;
    const size_t count = settings->gguf ? tk_gguf_length(tk_gguf_find(settings->gguf, name))
                                        : json_array_size(json_object_get(settings->json, key));
    if (count > (size_t)most) {
        tk_settings_refuse(settings, key, TK_UNSUPPORTED, "want a list of at most %d", most);
        return 0;
    }
    for (int i = 0; i < (int)count; i++)
        out[i] = tk_settings_layer_int(settings, key, i, (int)count, TK_REQUIRED, 0, TK_MAX_WIDTH);
    return (int)count;
}

void tk_build_rope_sections(tk_builder *b, int n_for_rows, int n_for_columns)
{
    const tk_settings *top = &b->settings;
    const tk_settings rope =
        top->gguf ? *top : tk_settings_within(top, tk_settings_either(top, "rope_parameters", "rope_scaling"));
    int sections[4] = {0, n_for_rows, n_for_columns};
    tk_read_short_list(&rope, tk_settings_key(top, "rope.dimension_sections", "mrope_section"), sections, 4);
    tk_rope *shared = &b->model->ropes[0];
    for (int j = 0; j < shared->dims / 2; j++)
        if (j % 3 && j < 3 * sections[j % 3]) shared->axes[j] = j % 3 == 1 ? TK_AXIS_ROW : TK_AXIS_COLUMN;
    b->model->has_image_positions = true;
}

void tk_build_deepstack(tk_builder *b)
{
    if (b->layer >= TK_MAX_DEEPSTACK) return;
    tk_op op = tk_build_op(b, TK_OP_ADD_GIVEN, "deepstack", TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL);
    op.given_offset = (b->layer + 1) * b->model->width;
    tk_build_append(b, op);
}
