#include "service/keep_alive.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

/* Moves past the unit, and returns its seconds; 0 if there is none. */
static double take_unit(const char **text)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"ns", 1e-9}, {"us", 1e-6}, {"\u00b5s", 1e-6}, {"\u03bcs", 1e-6},
                 {"ms", 1e-3}, {"s", 1},     {"m", 60},         {"h", 3600}};
    for (size_t i = 0; i < TK_COUNT(units); i++) {
        if (strncmp(*text, units[i].name, strlen(units[i].name)) != 0) continue;
        *text += strlen(units[i].name);
        return units[i].seconds;
    }
    return 0;
}

bool tk_keep_alive_parse(const char *text, double *seconds)
{
    const bool is_negative = *text == '-';
    const char *start = text + (is_negative || *text == '+'), *at = start;
    double total = 0;
    do {
        char *end;
        const double number = strtod(at, &end);
        if (end == at || end != at + strspn(at, "0123456789.")) return false;
        const bool is_bare = at == start && !*end;
        at = end;
        const double unit = is_bare ? 1 : take_unit(&at);
        if (unit == 0) return false;
        total += number * unit;
    } while (*at);
    *seconds = is_negative && total > 0 ? INFINITY : total;
    return true;
}
