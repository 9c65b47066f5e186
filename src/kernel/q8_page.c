#include "kernel/q8_page.h"

#include <math.h>
#include <string.h>

#include "base/half.h"

enum { COLUMNS = TK_PANEL_COLUMNS };

/* The codes follow the scale as it is stored. A NaN reaches the scale, and so the output. */
static void quantize(uint8_t *page, int head_dim, bool is_value, int token, const float *in, int8_t *codes)
{
    for (int first = 0; first < head_dim; first += TK_GROUP) {
        const int end = TK_MIN(first + TK_GROUP, head_dim);
        float largest = 0;
        for (int d = first; d < end; d++)
            if (fabsf(in[d]) > largest || isnan(in[d])) largest = fabsf(in[d]);
        const uint16_t stored = tk_f16_from_float(largest / 127);
        memcpy(page + tk_q8_scale_at(head_dim, is_value, first, token), &stored, sizeof stored);
        const float scale = tk_f16_to_float(stored);
        const bool is_usable = scale > 0 && isfinite(scale);
        for (int d = first; d < end; d++) {
            const long code = is_usable ? lrintf(in[d] / scale) : 0;
            codes[d] = (int8_t)TK_MAX(TK_MIN(code, 127), -127);
        }
    }
}

void tk_q8_page_write(uint8_t *page, int head_dim, int token, const float *key, const float *value)
{
    int8_t codes[TK_MAX_HEAD_DIM];
    quantize(page, head_dim, false, token, key, codes);
    int8_t *keys = (int8_t *)page + token / COLUMNS * head_dim * COLUMNS + token % COLUMNS;
    for (int d = 0; d < head_dim; d++) keys[d * COLUMNS] = codes[d];

    quantize(page, head_dim, true, token, value, codes);
    for (int d = head_dim; d < tk_padded_head(head_dim); d++) codes[d] = 0;
    uint8_t *values = page + tk_q8_values_at(head_dim) + token * COLUMNS;
    for (int d = 0; d < head_dim; d += COLUMNS) memcpy(values + d * TK_PAGE_TOKENS, codes + d, COLUMNS);
}

static void expand_keys(const tk_kernels *kernels, const uint8_t *page, int head_dim, int token, int n_tokens,
                        uint16_t *out)
{
    for (int d = 0; d < head_dim; d += TK_GROUP) {
        const int n_rows = TK_MIN(TK_GROUP, head_dim - d), at = token * head_dim + d * COLUMNS;
        const int8_t *codes = (const int8_t *)page + at;
        const uint16_t *scales = (const uint16_t *)(page + tk_q8_scale_at(head_dim, false, d, token));
        if (n_tokens >= COLUMNS) {
            kernels->scale_columns(out + at, codes, scales, n_rows);
            continue;
        }
        int8_t some_codes[TK_GROUP * COLUMNS] = {0};
        uint16_t some_scales[COLUMNS] = {0};
        for (int row = 0; row < n_rows; row++)
            memcpy(some_codes + row * COLUMNS, codes + row * COLUMNS, (size_t)n_tokens);
        memcpy(some_scales, scales, (size_t)n_tokens * sizeof *scales);
        kernels->scale_columns(out + at, some_codes, some_scales, n_rows);
    }
}

void tk_q8_page_expand(const tk_kernels *kernels, const uint8_t *page, int head_dim, int n_tokens, uint8_t *out)
{
    for (int token = 0; token < n_tokens; token += COLUMNS)
        expand_keys(kernels, page, head_dim, token, n_tokens - token, (uint16_t *)out);
    for (int d = 0; d < head_dim; d += COLUMNS) {
        const size_t at = tk_q8_values_at(head_dim) + (size_t)d * TK_PAGE_TOKENS;
        kernels->scale_rows((uint16_t *)out + at, (const int8_t *)page + at,
                            (const uint16_t *)(page + tk_q8_scale_at(head_dim, true, d, 0)), n_tokens);
    }
}
