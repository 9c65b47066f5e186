/* Runs a prompt's tiles through the image tower. For the thread that uses the language model's engine.
 *
 * The tower is an engine of its own on the same runtime, which the language model's engine owns. Each tile is a short
 * sequence that attends both ways, and a micro-batch of its own, so several devices work on different tiles at once. */
#ifndef TK_ENCODE_H
#define TK_ENCODE_H

#include "engine/vision/pictures.h"

/* Loads the tower, unless that is done, and gives it the engine's policy. `cancel` may be NULL. */
tk_status tk_engine_ready_tower(tk_engine *engine, const tk_vision *vision, const atomic_bool *cancel, tk_error *err);

/* How many tiles one pass of a tower that is ready has memory for. */
int tk_engine_tiles_in_pass(const tk_engine *engine);

typedef struct {
    int first, count; /* of the pictures' tiles: all of one picture, and no more than that */
    const atomic_bool *cancel;
    double *multiply_adds; /* this and the rest are as in tk_pass */
    const tk_plan *plan;
    tk_guest guest;
} tk_tile_pass;

/* Gives those tiles their rows, in one pass of a tower that is ready. */
tk_status tk_engine_encode(tk_engine *engine, tk_pictures *pictures, const tk_tile_pass *pass, tk_error *err);

#endif
