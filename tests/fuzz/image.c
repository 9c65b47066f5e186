/* Images: any bytes are refused with a reason, or decode to an image that every layout can cut. */
#include "image/layout.h"
#include "support/fuzz.h"

static const tk_layout_rules all_rules[] = {
    {TK_FIT_SQUARE, TK_FILTER_BILINEAR, 2, 2, .side = 8},
    {TK_FIT_GRID, TK_FILTER_LANCZOS, 2, 2, .side = 8, .longest_edge = 20},
    {TK_FIT_ROUNDED, TK_FILTER_BICUBIC, 2, 2, .min_tokens = 4, .max_tokens = 12},
    {TK_FIT_BUDGET, TK_FILTER_BICUBIC, 2, 3, .max_tokens = 10},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    tk_error err;
    tk_image image;
    if (!fuzz_accepted(tk_image_decode(data, size_bytes, &image, &err), &err)) return 0;
    FUZZ_REQUIRE(tk_size_area(image.size) > 0 && tk_size_area(image.size) <= TK_IMAGE_MAX_PIXELS);

    const tk_layout_rules *rules = &all_rules[size_bytes % (sizeof all_rules / sizeof *all_rules)];
    const tk_layout layout = tk_layout_choose(rules, image.size);
    const int n_tokens = (int)tk_size_area(layout.tokens);
    FUZZ_REQUIRE(n_tokens > 0 && n_tokens <= tk_layout_most_tokens(rules));
    tk_sheet sheet;
    FUZZ_REQUIRE(tk_sheet_make(&image, &layout, rules->filter, &sheet, &err) == TK_OK);
    for (int i = 0; i < layout.n_tiles; i++) {
        size_t row_bytes;
        const volatile uint8_t *tile = tk_sheet_tile(&sheet, &layout, i, &row_bytes);
        (void)tile[(layout.tile.height - 1) * row_bytes + 3 * (size_t)layout.tile.width - 1];
    }
    tk_sheet_free(&sheet);
    return 0;
}
