#include "engine/vision/patches.h"

#include <math.h>

#include "base/memory.h"
#include "model/weights/pack.h"

tk_status tk_patches_load_positions(tk_model *model, int most_tokens, tk_error *err)
{
    const tk_tower *tower = model->tower;
    const tk_matrix *table = &tower->positions;
    const int n_tables = tower->position_kind == TK_POSITIONS_BY_AXIS ? 2 : 1, n_stored = table->n / n_tables;
    const int each = n_tables == 2 ? most_tokens * tower->rules.block : n_stored;
    const size_t width = (size_t)table->k;
    model->positions.count = each * n_tables;
    float *rows = model->positions.rows = tk_calloc((size_t)model->positions.count + 1, width * sizeof *rows);
    if (!rows) return tk_fail_memory(err, "loading the image tower");
    float *scratch = rows + model->positions.count * width;
    for (int i = 0; table->tensor && i < model->positions.count; i++)
        TK_TRY(tk_matrix_row(table, &(tk_packed){0}, i / each * n_stored + i % each, scratch, rows + i * width, err));
    return TK_OK;
}

static void copy_pixels(const tk_tower *tower, const uint8_t *corner, size_t row_bytes, float *out)
{
    const int side = tower->rules.patch, area = side * side, step = tower->is_channel_last ? 3 : 1;
    for (int channel = 0; channel < 3; channel++) {
        const float gain = 1 / (255 * tower->deviation[channel]);
        const float bias = -tower->mean[channel] / tower->deviation[channel];
        for (int frame = 0; frame < tower->n_frames; frame++) {
            float *to = out + (tower->is_channel_last ? frame * 3 * area + channel
                                                      : (channel * tower->n_frames + frame) * area);
            for (int y = 0; y < side; y++)
                for (int x = 0; x < side; x++, to += step)
                    *to = (float)corner[y * row_bytes + 3 * (size_t)x + channel] * gain + bias;
        }
    }
}

/* Where a patch falls between two rows or columns of the table, whose corners are put on the tile's. */
typedef struct {
    int before, after;
    float share; /* of `after` */
} between;

static between locate(int index, int count, int side)
{
    const double at = count > 1 ? (double)index * (side - 1) / (count - 1) : 0;
    return (between){(int)at, TK_MIN((int)at + 1, side - 1), (float)(at - floor(at))};
}

static void stretch_table(const tk_model *model, tk_grid_place place, tk_size patches, float *out)
{
    const int side = (int)sqrt(model->positions.count);
    const size_t width = (size_t)model->tower->positions.k;
    const between y = locate(place.row, patches.height, side), x = locate(place.column, patches.width, side);
    const float *above = model->positions.rows + width * side * y.before;
    const float *below = model->positions.rows + width * side * y.after;
    const size_t left = width * x.before, right = width * x.after;
    for (size_t i = 0; i < width; i++)
        out[i] = (1 - y.share) * ((1 - x.share) * above[left + i] + x.share * above[right + i]) +
                 y.share * ((1 - x.share) * below[left + i] + x.share * below[right + i]);
}

static void add_axes(const tk_model *model, tk_grid_place place, float *out)
{
    const size_t width = (size_t)model->tower->positions.k;
    const float *column = model->positions.rows + width * place.column;
    const float *row = model->positions.rows + width * (model->positions.count / 2 + place.row);
    for (size_t i = 0; i < width; i++) out[i] = column[i] + row[i];
}

void tk_patches_fill(const tk_model *model, const uint8_t *pixels, size_t row_bytes, const tk_image_tile *tile)
{
    const tk_tower *tower = model->tower;
    const size_t side = (size_t)tower->rules.patch;
    const tk_size patches = {tile->columns * tile->block, tile->end / (tile->columns * tile->block)};
    for (int i = 0; i < tile->end; i++) {
        const tk_grid_place place = tk_tile_place(tile, i);
        float *out = tile->rows + (size_t)i * tile->width;
        copy_pixels(tower, pixels + side * (place.row * row_bytes + 3 * (size_t)place.column), row_bytes, out);
        if (tower->position_kind == TK_POSITIONS_BY_AXIS)
            add_axes(model, place, out + tower->pixel_floats);
        else
            stretch_table(model, place, patches, out + tower->pixel_floats);
    }
}
