#include "image/layout.h"

#include <math.h>

#include "base/util.h"

static int token_pixels(const tk_layout_rules *rules)
{
    return rules->patch * rules->block;
}

static int tokens_in_square(const tk_layout_rules *rules)
{
    const int count = rules->side / token_pixels(rules);
    return count * count;
}

/* The other side of an image whose longer one becomes `longer`, rounded down. */
static int shorter_side(tk_size size, int longer)
{
    const double aspect = (double)size.width / size.height;
    return (int)(size.width >= size.height ? longer / aspect : longer * aspect);
}

static tk_size shaped_like(tk_size size, int longer, int shorter)
{
    return size.width >= size.height ? (tk_size){longer, shorter} : (tk_size){shorter, longer};
}

static void cut_grid(const tk_layout_rules *rules, tk_size size, tk_layout *layout)
{
    const int shorter = shorter_side(size, rules->longest_edge);
    layout->scaled = shaped_like(size, rules->longest_edge, TK_MAX(shorter + shorter % 2, 1));
    const int n_along = TK_CEIL_DIV(TK_MAX(layout->scaled.width, layout->scaled.height), rules->side);
    const int across = TK_MAX(shorter_side(layout->scaled, n_along * rules->side), 1);
    layout->grid = shaped_like(layout->scaled, n_along, TK_CEIL_DIV(across, rules->side));
    layout->n_tiles = (int)tk_size_area(layout->grid) + (n_along > 1);
}

/* In tokens, as is the result of the next. */
static tk_size round_to_tokens(const tk_layout_rules *rules, tk_size size)
{
    const double unit = token_pixels(rules), area = (double)tk_size_area(size);
    const tk_size rounded = {(int)rint(size.width / unit), (int)rint(size.height / unit)};
    if (rounded.width * rounded.height > rules->max_tokens) {
        const double excess = sqrt(area / (rules->max_tokens * unit * unit));
        return (tk_size){(int)(size.width / excess / unit), (int)(size.height / excess / unit)};
    }
    if (rounded.width * rounded.height >= rules->min_tokens) return rounded;
    const double lack = sqrt(rules->min_tokens * unit * unit / area);
    return (tk_size){(int)ceil(size.width * lack / unit), (int)ceil(size.height * lack / unit)};
}

static tk_size fill_budget(const tk_layout_rules *rules, tk_size size)
{
    const double unit = token_pixels(rules),
                 factor = sqrt(rules->max_tokens * unit * unit / (double)tk_size_area(size));
    const tk_size tokens = {(int)(factor * size.width / unit), (int)(factor * size.height / unit)};
    if (!tokens.height) return (tk_size){size.width / size.height, 1};
    return tokens.width ? tokens : (tk_size){1, size.height / size.width};
}

/* The rules above can go past the limit, or reach zero, for a thin strip. */
static tk_size keep_within(tk_size tokens, int most)
{
    const int shorter = TK_MIN(TK_MAX(TK_MIN(tokens.width, tokens.height), 1), most);
    return shaped_like(tokens, TK_MAX(TK_MIN(TK_MAX(tokens.width, tokens.height), most / shorter), 1), shorter);
}

tk_layout tk_layout_choose(const tk_layout_rules *rules, tk_size size)
{
    const int unit = token_pixels(rules);
    tk_layout layout = {.tile = {rules->side, rules->side}, .grid = {1, 1}, .n_tiles = 1};
    if (rules->fit == TK_FIT_ROUNDED || rules->fit == TK_FIT_BUDGET) {
        const tk_size tokens =
            keep_within((rules->fit == TK_FIT_ROUNDED ? round_to_tokens : fill_budget)(rules, size), rules->max_tokens);
        layout.tile = (tk_size){tokens.width * unit, tokens.height * unit};
    }
    layout.scaled = layout.tile;
    layout.tokens = (tk_size){layout.tile.width / unit, layout.tile.height / unit};
    if (rules->fit == TK_FIT_GRID) cut_grid(rules, size, &layout);
    return layout;
}

int tk_layout_most_tokens(const tk_layout_rules *rules)
{
    return rules->max_tokens ? rules->max_tokens : tokens_in_square(rules);
}

void tk_layout_limit(tk_layout_rules *rules, int max_tokens)
{
    if (rules->max_tokens) {
        rules->max_tokens = max_tokens;
        rules->min_tokens = TK_MIN(rules->min_tokens, max_tokens);
    } else if (rules->fit == TK_FIT_GRID) {
        const int n_tiles = max_tokens / tokens_in_square(rules) - 1; /* beside the overview */
        rules->longest_edge = TK_MIN(rules->longest_edge, (int)sqrt(TK_MAX(n_tiles, 1)) * rules->side);
    }
}

tk_status tk_sheet_make(tk_image *image, const tk_layout *layout, tk_filter filter, tk_sheet *out, tk_error *err)
{
    *out = (tk_sheet){.whole = *image};
    *image = (tk_image){0};
    const tk_size whole = {layout->grid.width * layout->tile.width, layout->grid.height * layout->tile.height};
    TK_TRY(tk_image_resize(&out->whole, layout->scaled, filter, &out->whole, err));
    TK_TRY(tk_image_resize(&out->whole, whole, filter, &out->whole, err));
    return layout->n_tiles > 1 ? tk_image_resize(&out->whole, layout->tile, filter, &out->overview, err) : TK_OK;
}

void tk_sheet_free(tk_sheet *sheet)
{
    tk_image_free(&sheet->whole);
    tk_image_free(&sheet->overview);
}

const uint8_t *tk_sheet_tile(const tk_sheet *sheet, const tk_layout *layout, int index, size_t *row_bytes)
{
    const int is_overview = (size_t)index == tk_size_area(layout->grid);
    *row_bytes = 3 * (size_t)(is_overview ? &sheet->overview : &sheet->whole)->size.width;
    if (is_overview) return sheet->overview.pixels;
    const size_t row = (size_t)(index / layout->grid.width), column = (size_t)(index % layout->grid.width);
    return sheet->whole.pixels + row * layout->tile.height * *row_bytes + 3 * column * layout->tile.width;
}
