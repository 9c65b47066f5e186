/* Shares of the work that keep every device busy for equally long, when micro-batches overlap. */
#ifndef TK_BALANCE_H
#define TK_BALANCE_H

#include "plan/planner.h"

/* One micro-batch's time in an average layer, on each device in use if it did it all. */
typedef struct {
    double matmuls_s[TK_MAX_DEVICES];
    double others_s[TK_MAX_DEVICES];      /* attention and the rest; 0 on an accelerator */
    double conversions_s[TK_MAX_DEVICES]; /* what the device's matmuls cost device 0 */
} tk_load;

tk_load tk_layer_load(const tk_planner *planner, int rows, int depth, int mean_keys);

/* The load at the clocks that the chip has while it does `count` such micro-batches, starting *elapsed_s into a pass:
 * turbo while its budget lasts, then sustained. Moves *elapsed_s on by about their time. */
tk_load tk_paced_load(const tk_planner *planner, tk_load load, int count, double *elapsed_s);

/* Shares of each matmul, while the home device does all other operations. */
void tk_balance_splits(const tk_planner *planner, tk_load load, double bias, double shares[TK_MAX_DEVICES]);

/* Shares of the tokens, while the home device also does the other operations of an accelerator's tokens. */
void tk_balance_tracks(const tk_planner *planner, tk_load load, double bias, double shares[TK_MAX_DEVICES]);

#endif
