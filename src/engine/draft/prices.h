/* What a decoding pass takes for each number of rows: the cost model's prediction, corrected by the passes so far. */
#ifndef TK_PRICES_H
#define TK_PRICES_H

enum { TK_PRICED_ROWS = 32 };

/* Index 0 is for one row. Start from {0}. */
typedef struct {
    double predicted_s[TK_PRICED_ROWS];                /* the caller's to fill; 0 for none yet */
    double correction[TK_PRICED_ROWS];                 /* the logarithm of the real time over that */
    double covariance[TK_PRICED_ROWS][TK_PRICED_ROWS]; /* of the corrections */
} tk_prices;

/* Both need the prediction for that many rows. */
double tk_price_s(const tk_prices *prices, int n_rows);
void tk_prices_observe(tk_prices *prices, int n_rows, double seconds);

#endif
