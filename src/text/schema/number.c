/* Compares a number with its bounds digit by digit, in fixed point. */
#include "text/schema/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "text/schema/intern.h"

enum { WHOLE_DIGITS = 19, WHOLE_DIGITS_WITH_FRACTION = 15, FRACTION_DIGITS = 20 };
enum { POINT = WHOLE_DIGITS, WIDTH = WHOLE_DIGITS + 1 + FRACTION_DIGITS };

#define LARGEST 9999999999999999999.0L
#define FIRST_WITHOUT_FRACTION 1e15L
#define SMALLEST 1e-20L

typedef struct {
    int32_t position;       /* in the fixed-point text */
    int32_t remainder;      /* of the digits so far, by the divisor */
    uint8_t at_least;       /* the digits so far are those of the lower bound */
    uint8_t at_most;        /* or of the upper */
    uint8_t takes_fraction; /* a point may follow the whole digits */
    uint8_t leading;        /* the next digit is the first of several */
} place;

typedef struct {
    char least[WIDTH + 1], most[WIDTH + 1];
    int32_t divisor, first_state;
    tk_intern places; /* place i is the state first_state + i */
    tk_automaton *automaton;
} magnitudes;

bool tk_number_in_range(const tk_number_range *range, long double value)
{
    if (range->whole && fmodl(value, range->divisor) != 0) return false;
    return (range->above_least ? value > range->least : value >= range->least) &&
           (range->below_most ? value < range->most : value <= range->most);
}

/* Writes a bound from 0 to LARGEST. One that needs too many digits moves `inwards` (1 or -1). */
static void write_fixed(char text[WIDTH + 1], long double bound, int inwards)
{
    char shortest[2 * WIDTH];
    int n_digits = 0;
    for (; n_digits <= FRACTION_DIGITS; n_digits++) {
        snprintf(shortest, sizeof shortest, "%#0*.*Lf", POINT + 1 + n_digits, n_digits, fabsl(bound));
        if (bound == floorl(bound) || strtod(shortest, NULL) == bound) break;
    }
    if (n_digits > FRACTION_DIGITS)
        snprintf(shortest, sizeof shortest, "%0*.*Lf", WIDTH, FRACTION_DIGITS, fmaxl(bound + inwards * SMALLEST, 0));
    memset(text, '0', WIDTH);
    memcpy(text, shortest, strnlen(shortest, WIDTH));
    text[POINT] = '.'; /* whatever the locale writes */
    text[WIDTH] = '\0';
}

static int32_t state_of(magnitudes *self, place key)
{
    const int32_t id = tk_intern_add(&self->places, &key, sizeof key);
    if (id < 0) self->automaton->status = TK_NO_MEMORY;
    if (self->first_state + id == self->automaton->n_states) tk_automaton_state(self->automaton);
    return self->first_state + id;
}

static void add_edges(magnitudes *self, int32_t state, place here)
{
    const char *least = self->least + here.position, *most = self->most + here.position;
    const bool may_end = here.position >= POINT && here.position != POINT + 1 && here.remainder == 0;
    if (may_end && (!here.at_least || !least[strspn(least, "0.")]))
        tk_automaton_skip(self->automaton, state, TK_STATE_ACCEPT);
    place next = here;
    next.position++;
    next.leading = false;
    if (here.position == POINT && here.takes_fraction)
        tk_automaton_edge(self->automaton, state, '.', '.', state_of(self, next));
    if (here.position == POINT || here.position == WIDTH) return;

    const int low = TK_MAX(here.at_least ? *least : '0', here.leading ? '1' : '0'), high = here.at_most ? *most : '9';
    for (int digit = low, last; digit <= high; digit = last + 1) {
        next.at_least = here.at_least && digit == *least;
        next.at_most = here.at_most && digit == *most;
        next.remainder = (10 * here.remainder + digit - '0') % self->divisor;
        const bool like_its_neighbours = self->divisor == 1 && !next.at_least && !next.at_most;
        last = like_its_neighbours ? high - here.at_most : digit;
        tk_automaton_edge(self->automaton, state, digit, last, state_of(self, next));
    }
}

static void add_magnitudes(tk_automaton *automaton, int32_t from, const tk_number_range *range, long double least,
                           long double most)
{
    most = fminl(most, LARGEST);
    if (least > most) return;
    magnitudes self = {.divisor = range->divisor, .first_state = automaton->n_states, .automaton = automaton};
    write_fixed(self.least, least, 1);
    write_fixed(self.most, most, -1);
    for (int32_t n_digits = 1; n_digits <= WHOLE_DIGITS; n_digits++) {
        const size_t n_zeros = (size_t)(POINT - n_digits);
        if (strspn(self.least, "0") < n_zeros) continue;
        const place first = {.position = POINT - n_digits,
                             .at_least = true,
                             .at_most = strspn(self.most, "0") >= n_zeros,
                             .takes_fraction = !range->whole && n_digits <= WHOLE_DIGITS_WITH_FRACTION,
                             .leading = n_digits > 1};
        tk_automaton_skip(automaton, from, state_of(&self, first));
    }
    for (int32_t id = 0; id < self.places.count && automaton->status == TK_OK; id++)
        add_edges(&self, self.first_state + id, *(const place *)tk_intern_key(&self.places, id, NULL));
    tk_intern_free(&self.places);
}

/* The lowest value that a lower bound lets through. */
static long double first_allowed(long double bound, bool exclusive, bool whole)
{
    if (whole || fabsl(bound) >= FIRST_WITHOUT_FRACTION) return exclusive ? floorl(bound) + 1 : ceill(bound);
    return exclusive ? nextafter((double)bound, INFINITY) : bound;
}

void tk_number_spellings(const tk_number_range *range, tk_automaton *out)
{
    const long double least = first_allowed(range->least, range->above_least, range->whole);
    const long double most = -first_allowed(-range->most, range->below_most, range->whole);
    add_magnitudes(out, TK_STATE_START, range, fmaxl(least, 0), most);
    const int32_t negative = tk_automaton_state(out);
    tk_automaton_edge(out, TK_STATE_START, '-', '-', negative);
    add_magnitudes(out, negative, range, fmaxl(-most, first_allowed(0, true, range->whole)), -least);
}
