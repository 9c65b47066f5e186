/* The decimal spellings of the numbers in a range, without exponents. */
#ifndef TK_SCHEMA_NUMBER_H
#define TK_SCHEMA_NUMBER_H

#include "text/schema/automaton.h"

/* A long double holds every double and every 64-bit integer, on both of our architectures. */
typedef struct {
    long double least, most; /* infinite where there is no bound */
    bool above_least, below_most;
    bool is_integer;
    /* Numbers are multiples of divisor / 10^decimals. The divisor is 0 if any fraction will do, and never for integers.
     */
    int64_t divisor;
    int decimals;
} tk_number_range;

/* Keeps only the multiples of `divisor`, as it is written in decimal. False, and no change, past 15 digits or 12
 * decimals.
 */
bool tk_number_add_divisor(tk_number_range *range, double divisor);

bool tk_number_in_range(const tk_number_range *range, long double value);

/* Fills a fresh automaton. Spellings have up to 19 digits, or up to 15 and a fraction of up to 20; each is within the
 * range also after rounding to a double. The multiples of an awkward divisor, such as 997, have fewer digits. */
void tk_number_spellings(const tk_number_range *range, tk_automaton *out);

#endif
