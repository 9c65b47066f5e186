/* One block of weights in plain C: between the file's form, a panel and numbers. */
#ifndef TK_BLOCK_H
#define TK_BLOCK_H

#include "kernel/layout.h"

enum { TK_MAX_BLOCK_BYTES = 210 };

/* With sub-blocks, weight i is scale * sub_scales[s] * values[i] - minimum * sub_minimums[s], for s = i / sub_block.
 * Without, it is scale * values[i] + minimum. */
typedef struct {
    float scale, minimum;
    int8_t values[TK_SLAB];
    int8_t sub_scales[16], sub_minimums[16];
} tk_block;

/* For quantised types. */
void tk_block_decode(tk_type type, const uint8_t *file_block, tk_block *out);

/* Stores a block's main scale, as nearly as its quantised type can. That makes random bytes a block of sane weights. */
void tk_block_set_scale(tk_type type, uint8_t *file_block, float scale);

/* k weights of any type, from the file's form. */
void tk_row_to_float(tk_type type, const uint8_t *row, int k, float *out);

/* Makes a panel of n_rows (up to 16) consecutive rows; its other columns are zero. */
void tk_panel_pack(tk_type type, const uint8_t *rows, int n_rows, int k, uint8_t *panel);

/* Gives back one row as the file had it. */
void tk_panel_row(tk_type type, const uint8_t *panel, int column, int k, uint8_t *row);

#endif
