/* The decimal spellings of the numbers in a range, without exponents. */
#ifndef TK_SCHEMA_NUMBER_H
#define TK_SCHEMA_NUMBER_H

#include "text/schema/automaton.h"

/* A long double holds every double and every 64-bit integer, on both of our architectures. */
typedef struct {
    long double least, most; /* infinite where there is no bound */
    bool above_least, below_most;
    bool whole;
    int32_t divisor; /* 1 unless `whole` */
} tk_number_range;

bool tk_number_in_range(const tk_number_range *range, long double value);

/* Fills a fresh automaton. Spellings have up to 19 digits, or up to 15 and a fraction of up to 20; each is within the
 * range also after rounding to a double. */
void tk_number_spellings(const tk_number_range *range, tk_automaton *out);

#endif
