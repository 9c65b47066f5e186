/* Parses a pattern straight into an automaton. A counted repetition parses its atom once for each copy. */
#include "text/schema/regex.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"

enum {
    MAX_PATTERN_BYTES = 16384,
    MAX_EXPANDED_BYTES = 1000000,
    MAX_DEPTH = 64,
    MAX_CLASS_RANGES = 512,
    UNBOUNDED = INT32_MAX
};

/* Anchors are read as two further characters, until their order has been checked. */
enum { AT_START = TK_LAST_CHARACTER + 1, AT_END };

typedef struct {
    int32_t low, high;
} range;

typedef struct {
    range ranges[MAX_CLASS_RANGES];
    size_t count;
} character_class;

typedef struct {
    const char *at, *end;
    tk_automaton *automaton;
    character_class set; /* the one being read; they do not nest */
    int depth;
    size_t expanded_bytes; /* read again for counted repetitions */
    tk_error *err;
} parser;

static const range DIGIT[] = {{'0', '9'}};
static const range WORD[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const range LINE_END[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
static const range SPACE[] = {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a},
                              {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}, {0xfeff, 0xfeff}};

static bool take(parser *self, const char *text)
{
    const size_t size = strlen(text);
    if ((size_t)(self->end - self->at) < size || memcmp(self->at, text, size) != 0) return false;
    self->at += size;
    return true;
}

static tk_status add_range(parser *self, int32_t low, int32_t high)
{
    if (low > high) return TK_OK;
    if (self->set.count == MAX_CLASS_RANGES)
        return tk_fail(self->err, TK_LIMIT, "a character class has more than %d ranges", MAX_CLASS_RANGES);
    self->set.ranges[self->set.count++] = (range){low, high};
    return TK_OK;
}

/* `ranges` are sorted by their starts, and may overlap. */
static tk_status add_ranges(parser *self, const range *ranges, size_t count, bool negated)
{
    int32_t unused = 0;
    for (size_t i = 0; i < count; i++) {
        TK_TRY(negated ? add_range(self, unused, ranges[i].low - 1) : add_range(self, ranges[i].low, ranges[i].high));
        unused = TK_MAX(unused, ranges[i].high + 1);
    }
    return negated ? add_range(self, unused, TK_LAST_CHARACTER) : TK_OK;
}

static tk_status read_hex(parser *self, int n_digits, int32_t *value)
{
    char digits[5] = {0};
    for (int i = 0; i < n_digits; i++) {
        if (self->at == self->end || !isxdigit((unsigned char)*self->at))
            return tk_fail(self->err, TK_UNSUPPORTED, "\\x takes two hexadecimal digits, and \\u four");
        digits[i] = *self->at++;
    }
    *value = (int32_t)strtol(digits, NULL, 16);
    return TK_OK;
}

static tk_status read_unicode_escape(parser *self, int32_t *character)
{
    TK_TRY(read_hex(self, 4, character));
    const char *after = self->at;
    int32_t low = 0;
    if (*character >> 10 == 0xd800 >> 10 && take(self, "\\u") && read_hex(self, 4, &low) == TK_OK &&
        low >> 10 == 0xdc00 >> 10)
        *character = 0x10000 + ((*character & 0x3ff) << 10) + (low & 0x3ff);
    else
        self->at = after;
    return TK_OK;
}

/* Reads a character or an escape. One that stands for a class goes into the set, and gives TK_NO_CHARACTER. */
static tk_status read_character(parser *self, int32_t *character)
{
    const bool escaped = take(self, "\\");
    if (self->at == self->end) return tk_fail(self->err, TK_INVALID, "it ends inside a class or an escape");
    const int32_t letter = *character = tk_next_character(&self->at);
    if (!escaped || letter > 0x7f || !isalnum(letter)) return TK_OK;
    static const char LETTERS[] = "tnvfr0", CONTROLS[] = "\t\n\v\f\r";
    if (strchr(LETTERS, letter)) {
        *character = (unsigned char)CONTROLS[strchr(LETTERS, letter) - LETTERS];
        return TK_OK;
    }
    if (letter == 'x') return read_hex(self, 2, character);
    if (letter == 'u') return read_unicode_escape(self, character);
    *character = TK_NO_CHARACTER;
    switch (tolower(letter)) {
    case 'd': return add_ranges(self, DIGIT, TK_COUNT(DIGIT), letter == 'D');
    case 'w': return add_ranges(self, WORD, TK_COUNT(WORD), letter == 'W');
    case 's': return add_ranges(self, SPACE, TK_COUNT(SPACE), letter == 'S');
    default: return tk_fail(self->err, TK_UNSUPPORTED, "\\%c cannot be enforced", letter);
    }
}

static int compare_ranges(const void *a, const void *b)
{
    return ((const range *)a)->low - ((const range *)b)->low;
}

static tk_status complement(parser *self)
{
    const character_class sorted = self->set;
    self->set.count = 0;
    return add_ranges(self, sorted.ranges, sorted.count, true);
}

static tk_status read_class(parser *self)
{
    const bool negated = take(self, "^");
    while (!take(self, "]")) {
        int32_t low, high;
        TK_TRY(read_character(self, &low));
        if (low == TK_NO_CHARACTER) continue;
        high = low;
        if (self->end - self->at > 1 && self->at[1] != ']' && take(self, "-")) TK_TRY(read_character(self, &high));
        if (high == TK_NO_CHARACTER) { /* as in [a-\d], where the dash is itself */
            TK_TRY(add_range(self, '-', '-'));
            high = low;
        }
        if (high < low) return tk_fail(self->err, TK_INVALID, "a range in a class runs backwards");
        TK_TRY(add_range(self, low, high));
    }
    qsort(self->set.ranges, self->set.count, sizeof *self->set.ranges, compare_ranges);
    TK_TRY(complement(self));
    /* A second time leaves the fewest ranges, and each range costs time in a mask. */
    return negated ? TK_OK : complement(self);
}

static tk_status read_set(parser *self)
{
    self->set.count = 0;
    if (take(self, "[")) return read_class(self);
    if (take(self, ".")) return add_ranges(self, LINE_END, TK_COUNT(LINE_END), true);
    if (take(self, "^")) return add_range(self, AT_START, AT_START);
    if (take(self, "$")) return add_range(self, AT_END, AT_END);
    if (take(self, "*") || take(self, "+") || take(self, "?"))
        return tk_fail(self->err, TK_INVALID, "%c has nothing to repeat", self->at[-1]);
    int32_t character;
    TK_TRY(read_character(self, &character));
    return character == TK_NO_CHARACTER ? TK_OK : add_range(self, character, character);
}

static tk_status parse_alternatives(parser *self, int32_t from, int32_t to);

static tk_status parse_group(parser *self, int32_t from, int32_t to)
{
    if (take(self, "?=") || take(self, "?!") || take(self, "?<=") || take(self, "?<!"))
        return tk_fail(self->err, TK_UNSUPPORTED, "look-around cannot be enforced");
    if (take(self, "?<") || take(self, "?P<")) {
        while (self->at < self->end && !take(self, ">")) self->at++;
    } else if (take(self, "?") && !take(self, ":")) {
        return tk_fail(self->err, TK_UNSUPPORTED, "inline flags cannot be enforced");
    }
    if (++self->depth > MAX_DEPTH) return tk_fail(self->err, TK_LIMIT, "groups nest more than %d deep", MAX_DEPTH);
    TK_TRY(parse_alternatives(self, from, to));
    self->depth--;
    return take(self, ")") ? TK_OK : tk_fail(self->err, TK_INVALID, "a group is not closed");
}

/* Adds no edge into `from` or out of `to`, so the caller may. */
static tk_status parse_atom(parser *self, int32_t from, int32_t to)
{
    if (take(self, "(")) return parse_group(self, from, to);
    TK_TRY(read_set(self));
    for (size_t i = 0; i < self->set.count; i++)
        tk_automaton_edge(self->automaton, from, self->set.ranges[i].low, self->set.ranges[i].high, to);
    return TK_OK;
}

static bool read_count(parser *self, int32_t *count)
{
    const char *begin = self->at;
    int32_t value = 0;
    for (; self->at < self->end && isdigit((unsigned char)*self->at); self->at++)
        value = TK_MIN(10 * value + (*self->at - '0'), TK_AUTOMATON_MAX_EDGES);
    if (self->at > begin) *count = value;
    return self->at > begin;
}

static range read_quantifier(parser *self)
{
    const char *begin = self->at;
    range times = {0, UNBOUNDED};
    if (take(self, "+")) {
        times.low = 1;
    } else if (take(self, "?")) {
        times.high = 1;
    } else if (!take(self, "*")) {
        const bool counted = take(self, "{") && read_count(self, &times.low);
        if (counted && take(self, ","))
            read_count(self, &times.high);
        else
            times.high = times.low;
        if (!counted || !take(self, "}")) { /* a brace that starts no count is itself */
            self->at = begin;
            return (range){1, 1};
        }
    }
    take(self, "?"); /* laziness changes no set of strings */
    return times;
}

/* Moves `state` past an atom and its quantifier. */
static tk_status parse_repetition(parser *self, int32_t *state)
{
    tk_automaton *automaton = self->automaton;
    const char *atom = self->at;
    int32_t from = tk_automaton_state(automaton), to = tk_automaton_state(automaton);
    TK_TRY(parse_atom(self, from, to));
    const range times = read_quantifier(self);
    if (times.low > times.high) return tk_fail(self->err, TK_INVALID, "a count runs backwards");
    const char *after = self->at;
    const int32_t done = tk_automaton_state(automaton);
    const int32_t n_copies = times.high == UNBOUNDED ? TK_MAX(times.low, 1) : times.high;
    for (int32_t copy = 0; copy < n_copies; copy++) {
        if (copy > 0) {
            self->expanded_bytes += (size_t)(after - atom);
            automaton->work += (size_t)(after - atom);
            if (self->expanded_bytes > MAX_EXPANDED_BYTES)
                return tk_fail(self->err, TK_LIMIT, "too large: its counts repeat more than %d bytes",
                               MAX_EXPANDED_BYTES);
            self->at = atom;
            from = tk_automaton_state(automaton);
            to = tk_automaton_state(automaton);
            TK_TRY(parse_atom(self, from, to));
        }
        if (copy >= times.low) tk_automaton_skip(automaton, *state, done);
        tk_automaton_skip(automaton, *state, from);
        *state = to;
        TK_TRY(tk_automaton_check(automaton, self->err));
    }
    if (times.high == UNBOUNDED) tk_automaton_skip(automaton, to, from);
    tk_automaton_skip(automaton, *state, done);
    *state = done;
    self->at = after;
    return TK_OK;
}

static tk_status parse_alternatives(parser *self, int32_t from, int32_t to)
{
    do {
        int32_t state = from;
        while (self->at < self->end && *self->at != '|' && *self->at != ')') TK_TRY(parse_repetition(self, &state));
        tk_automaton_skip(self->automaton, state, to);
    } while (take(self, "|"));
    return TK_OK;
}

/* Keeps the paths on which no character comes before a ^ or after a $, and then forgets the anchors. */
static void resolve_anchors(tk_automaton *automaton)
{
    tk_automaton order;
    tk_automaton_init(&order);
    const int32_t inside = tk_automaton_state(&order);
    tk_automaton_edge(&order, TK_STATE_START, AT_START, AT_START, TK_STATE_START);
    tk_automaton_skip(&order, TK_STATE_START, inside);
    tk_automaton_edge(&order, inside, 0, TK_LAST_CHARACTER, inside);
    tk_automaton_skip(&order, inside, TK_STATE_ACCEPT);
    tk_automaton_edge(&order, TK_STATE_ACCEPT, AT_END, AT_END, TK_STATE_ACCEPT);
    tk_automaton_intersect(automaton, &order);
    tk_automaton_free(&order);
    for (int32_t i = 0; i < automaton->n_edges; i++) {
        tk_edge *edge = &automaton->edges[i];
        if (edge->low >= AT_START) edge->low = edge->high = TK_NO_CHARACTER;
    }
}

tk_status tk_regex_compile(const char *pattern, size_t size_bytes, tk_automaton *out, tk_error *err)
{
    if (size_bytes > MAX_PATTERN_BYTES) return tk_fail(err, TK_LIMIT, "longer than %d bytes", MAX_PATTERN_BYTES);
    parser self = {.at = pattern, .end = pattern + size_bytes, .automaton = out, .err = err};
    out->work += size_bytes;
    tk_automaton_edge(out, TK_STATE_START, 0, TK_LAST_CHARACTER, TK_STATE_START);
    tk_automaton_edge(out, TK_STATE_ACCEPT, 0, TK_LAST_CHARACTER, TK_STATE_ACCEPT);
    TK_TRY(parse_alternatives(&self, TK_STATE_START, TK_STATE_ACCEPT));
    if (self.at < self.end) return tk_fail(err, TK_INVALID, "a ) closes no group");
    resolve_anchors(out);
    tk_automaton_simplify(out);
    return tk_automaton_check(out, err);
}

#define LEAP "([2468][048]|[13579][26])"
#define DATE                                                                                                  \
    "([1-9]\\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|([1-9]" \
    "\\d(0[48]|" LEAP ")|" LEAP "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define NUMBER "\\d{1,9}"
#define HOURS "T(" NUMBER "H(" NUMBER "M(" NUMBER "S)?)?|" NUMBER "M(" NUMBER "S)?|" NUMBER "S)"
#define DAYS "(" NUMBER "Y(" NUMBER "M(" NUMBER "D)?)?|" NUMBER "M(" NUMBER "D)?|" NUMBER "D)"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define HOST LABEL "(\\." LABEL "){0,5}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define GROUPS(more) "(" GROUP "(:" GROUP "){0," #more "})?"
#define URI_TEXT(also) "([\\w.~!$&'()*+,;=:@/" also "-]|%" HEX HEX ")*"
#define URI_END "(\\?" URI_TEXT("?") ")?(#" URI_TEXT("?") ")?"

const char *tk_regex_of_format(const char *format)
{
    static const char *const FORMATS[][2] = {
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"date-time", "^" DATE "T" TIME "$"},
        {"duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|" NUMBER "W)$"},
        {"email", "^[\\w%+-]{1,30}(\\.[\\w%+-]{1,16}){0,2}@" LABEL "(\\." LABEL "){0,2}\\.[a-zA-Z]{2,24}$"},
        {"hostname", "^" HOST "$"},
        {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
        {"ipv6", "^(" GROUP "(:" GROUP "){7}|" GROUPS(3) "::" GROUPS(2) "|" GROUPS(1) "::" GROUPS(4) ")$"},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
        {"uri",
         "^[a-z][a-z0-9+.-]{0,15}:(//[\\w.~-]*(:\\d{1,5})?(/" URI_TEXT("") ")?|\\w" URI_TEXT("") ")" URI_END "$"},
    };
    for (size_t i = 0; i < TK_COUNT(FORMATS); i++) {
        if (strcmp(format, FORMATS[i][0]) == 0) return FORMATS[i][1];
    }
    return NULL;
}
