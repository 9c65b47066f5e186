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

enum { MAX_DECIMALS = 12, EXACT_DIGITS = 15 /* that any double keeps */ };

#define LARGEST 9999999999999999999.0L
#define FIRST_WITHOUT_FRACTION 1e15L
#define SMALLEST 1e-20L

typedef struct {
    int64_t remainder;      /* of the number so far, in units of the divisor's last decimal */
    int32_t position;       /* in the fixed-point text */
    uint8_t at_least;       /* the digits so far are those of the lower bound */
    uint8_t at_most;        /* or of the upper */
    uint8_t takes_fraction; /* a point may follow the whole digits */
    uint8_t leading;        /* the next digit is the first of several */
} place;

typedef struct {
    char least[WIDTH + 1], most[WIDTH + 1];
    int64_t divisor;
    int64_t weights[WIDTH]; /* the remainder of a 1 at each position; -1 where only a 0 may stand */
    int32_t decimals, first_state;
    tk_intern places; /* place i is the state first_state + i */
    tk_automaton *automaton;
} magnitudes;

static int64_t common_factor(int64_t a, int64_t b)
{
    return b ? common_factor(b, a % b) : a;
}

bool tk_number_add_divisor(tk_number_range *range, double divisor)
{
    int decimals = range->decimals;
    while (decimals <= MAX_DECIMALS && round(divisor * pow(10, decimals)) / pow(10, decimals) != divisor) decimals++;
    const double ours = round(divisor * pow(10, decimals)), limit = pow(10, EXACT_DIGITS);
    const double earlier = range->divisor ? (double)range->divisor * pow(10, decimals - range->decimals) : ours;
    if (decimals > MAX_DECIMALS || ours < 1 || ours > limit || earlier > limit) return false;
    const double common = earlier / (double)common_factor((int64_t)earlier, (int64_t)ours) * ours;
    if (common > limit) return false;
    range->divisor = (int64_t)common;
    for (range->decimals = decimals; range->decimals > 0 && range->divisor % 10 == 0; range->decimals--)
        range->divisor /= 10;
    return true;
}

static bool is_whole(const tk_number_range *range)
{
    return range->divisor && range->decimals == 0;
}

static bool is_multiple(const tk_number_range *range, long double value)
{
    const long double unit = powl(10, range->decimals), units = roundl(value * unit);
    return (double)(units / unit) == (double)value && fmodl(units, range->divisor) == 0;
}

bool tk_number_in_range(const tk_number_range *range, long double value)
{
    if (range->divisor && !is_multiple(range, value)) return false;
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

/* Whether the digits that are left could still add up to what the remainder lacks. Most of a large divisor's remainders
 * fail this, and would fill the automaton with dead ends. */
static bool can_cancel(const magnitudes *self, place here)
{
    const int n_digits = POINT + self->decimals - here.position + (here.position > POINT);
    return (double)(self->divisor - here.remainder) < pow(10, n_digits);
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

    const int64_t weight = self->weights[here.position];
    const int low = TK_MAX(here.at_least ? *least : '0', here.leading ? '1' : '0');
    const int high = TK_MIN(here.at_most ? *most : '9', weight < 0 ? '0' : '9');
    for (int digit = low, last; digit <= high; digit = last + 1) {
        next.at_least = here.at_least && digit == *least;
        next.at_most = here.at_most && digit == *most;
        if (weight > 0) next.remainder = (here.remainder + weight * (digit - '0')) % self->divisor;
        const bool like_its_neighbours = weight == 0 && !next.at_least && !next.at_most;
        last = like_its_neighbours ? high - here.at_most : digit;
        if (next.remainder && !can_cancel(self, next)) continue;
        tk_automaton_edge(self->automaton, state, digit, last, state_of(self, next));
    }
}

static void weigh_positions(magnitudes *self)
{
    int64_t weight = 1 % self->divisor;
    for (int position = WIDTH - 1; position >= 0; position--) {
        if (position == POINT) continue;
        const bool is_too_fine = position > POINT + self->decimals;
        self->weights[position] = is_too_fine ? -1 : weight;
        if (!is_too_fine) weight = weight * 10 % self->divisor;
    }
}

static void add_magnitudes(tk_automaton *automaton, int32_t from, const tk_number_range *range, long double least,
                           long double most, int whole_digits)
{
    most = fminl(most, LARGEST);
    if (least > most) return;
    magnitudes self = {.divisor = range->divisor,
                       .decimals = range->decimals,
                       .first_state = automaton->n_states,
                       .automaton = automaton};
    if (range->divisor) weigh_positions(&self);
    write_fixed(self.least, least, 1);
    write_fixed(self.most, most, -1);
    const int least_digits = POINT - (int)TK_MIN(strspn(self.least, "0"), POINT - 1);
    const int most_digits = TK_MIN(TK_MAX(whole_digits, least_digits + 1), WHOLE_DIGITS);
    for (int32_t n_digits = least_digits; n_digits <= most_digits; n_digits++) {
        const size_t n_zeros = (size_t)(POINT - n_digits);
        const place first = {.position = POINT - n_digits,
                             .at_least = true,
                             .at_most = strspn(self.most, "0") >= n_zeros,
                             .takes_fraction = !is_whole(range) && n_digits <= WHOLE_DIGITS_WITH_FRACTION,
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

static void add_spellings(const tk_number_range *range, int whole_digits, tk_automaton *out)
{
    const long double least = first_allowed(range->least, range->above_least, is_whole(range));
    const long double most = -first_allowed(-range->most, range->below_most, is_whole(range));
    add_magnitudes(out, TK_STATE_START, range, fmaxl(least, 0), most, whole_digits);
    const int32_t negative = tk_automaton_state(out);
    tk_automaton_edge(out, TK_STATE_START, '-', '-', negative);
    add_magnitudes(out, negative, range, fmaxl(-most, first_allowed(0, true, is_whole(range))), -least, whole_digits);
}

void tk_number_spellings(const tk_number_range *range, tk_automaton *out)
{
    if (!range->divisor) {
        add_spellings(range, WHOLE_DIGITS, out);
        return;
    }
    /* A multiple that may be read as a double must be exact in one. Each remainder is a state at each digit, so a large
     * divisor gets as many digits beyond its own as fit. */
    const int own_digits = (int)log10((double)range->divisor) + 1;
    for (int more = (range->is_integer ? WHOLE_DIGITS : EXACT_DIGITS) - own_digits;; more /= 2) {
        add_spellings(range, own_digits + more - range->decimals, out);
        if (out->status != TK_LIMIT || more == 0) return;
        const size_t work = out->work;
        tk_automaton_free(out);
        tk_automaton_init(out);
        out->work = work;
    }
}
