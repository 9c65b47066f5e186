/* A Kalman filter. A pass tells about its own size, about sizes near it, and about the machine's speed at all sizes. So
 * the price of a plain pass stays current even while every pass has guesses. */
#include "engine/draft/prices.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "base/util.h"

/* Variances of logarithms. The speed is common to all sizes, and the shape is how sizes differ. */
#define FIRST_SPEED 10.0
#define FIRST_SHAPE 0.04 /* for each doubling of the rows */
#define SPEED_DRIFT 0.004
#define NOISE 0.01

#define SHAPE_FADING 0.995 /* towards the prediction, or one slow moment could end all guessing */
#define MOST_DEVIATIONS 2  /* a pass that another program has held up counts as no further off than this */

double tk_price_s(const tk_prices *prices, int n_rows)
{
    return prices->predicted_s[n_rows - 1] * exp(prices->correction[n_rows - 1]);
}

/* Lets a pass's worth of time go by, in which the speed may change and the shape is forgotten a little. */
static void drift(tk_prices *prices)
{
    const bool is_first = prices->covariance[0][0] == 0;
    const double kept = is_first ? 0 : SHAPE_FADING, lost = 1 - kept;
    double with_first[TK_PRICED_ROWS], shape[TK_PRICED_ROWS];
    memcpy(with_first, prices->covariance[0], sizeof with_first);
    for (int i = 0; i < TK_PRICED_ROWS; i++) shape[i] = (1 - kept * kept) * FIRST_SHAPE * log2(i + 1);
    for (int i = 0; i < TK_PRICED_ROWS; i++) {
        prices->correction[i] = kept * prices->correction[i] + lost * prices->correction[0];
        for (int j = 0; j < TK_PRICED_ROWS; j++)
            prices->covariance[i][j] = kept * kept * prices->covariance[i][j] +
                                       kept * lost * (with_first[i] + with_first[j]) + lost * lost * with_first[0] +
                                       shape[TK_MIN(i, j)] + (is_first ? FIRST_SPEED : SPEED_DRIFT);
    }
}

void tk_prices_observe(tk_prices *prices, int n_rows, double seconds)
{
    if (seconds <= 0) return;
    drift(prices);
    double with_seen[TK_PRICED_ROWS];
    memcpy(with_seen, prices->covariance[n_rows - 1], sizeof with_seen);
    const double variance = with_seen[n_rows - 1] + NOISE;
    const double error = fmin(log(seconds / tk_price_s(prices, n_rows)), MOST_DEVIATIONS * sqrt(variance));
    for (int i = 0; i < TK_PRICED_ROWS; i++) {
        prices->correction[i] += with_seen[i] / variance * error;
        for (int j = 0; j < TK_PRICED_ROWS; j++) prices->covariance[i][j] -= with_seen[i] * with_seen[j] / variance;
    }
}
