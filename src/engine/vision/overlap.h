/* Lets the language model read the text before an image, and the rows of its earlier tiles, while the tower works on
 * later tiles. The text's pass is the guest of the tower's (pass.h), so it takes what the tower leaves idle. */
#ifndef TK_TILE_OVERLAP_H
#define TK_TILE_OVERLAP_H

#include "engine/vision/encode.h"
#include "plan/sim/sharing.h"

/* Start from {0}. */
typedef struct {
    tk_tile_pass before,
        beside;     /* the tiles that go through the tower alone, and then those that the text runs beside */
    int n_rows;     /* of that text; 0 if the two take turns, and all tiles are `before` */
    double saved_s; /* as predicted */

    tk_plan tower_plan, text_plan;
    unsigned tower_devices; /* that it was planned for */
    tk_predictor predictor;
} tk_tile_overlap;

void tk_tile_overlap_free(tk_tile_overlap *overlap);

/* Divides a pass of a tower that is ready. `rows` are the cache indexes that the language model is to read next, and
 * its tiles before those have their rows. `auto` overlaps where that is predicted to be sooner, and `overlap` always.
 */
tk_status tk_tile_overlap_plan(tk_tile_overlap *overlap, tk_engine *engine, const tk_pictures *pictures,
                               tk_tile_pass tiles, tk_range rows, tk_error *err);

tk_status tk_tile_overlap_encode_before(const tk_tile_overlap *overlap, tk_engine *engine, tk_pictures *pictures,
                                        tk_error *err);

/* After that: runs the text's pass, of `n_rows`, and encodes the other tiles. The status is the text's. If the tower
 * fails, *is_encoded is false, and the failure is met again when those tiles are needed. */
tk_status tk_tile_overlap_run(const tk_tile_overlap *overlap, tk_engine *engine, tk_pictures *pictures,
                              const tk_pass *text, bool *is_encoded, tk_error *err);

#endif
