/* Parses a pattern straight into an automaton. A counted repetition parses its atom once for each copy. */
#include "text/schema/regex.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include <utf8proc.h>

#include "base/memory.h"
#include "base/util.h"
#include "text/schema/categories.h"

enum {
    MAX_PATTERN_BYTES = 16384,
    MAX_EXPANDED_BYTES = 1000000,
    MAX_DEPTH = 64,
    MAX_CLASS_RANGES = 4096,
    MAX_LOOK_UPS = 4000000, /* of characters' cases and categories */
    MAX_LOOK_AROUNDS = 32,
    UNBOUNDED = INT32_MAX
};

/* Anchors and look-arounds are read as further characters, until what they demand has been checked. The character of a
 * look-around is its mark: FIRST_MARK plus its offset in the pattern. */
enum { AT_START = TK_LAST_CHARACTER + 1, AT_END, FIRST_MARK, LAST_MARK = FIRST_MARK + MAX_PATTERN_BYTES };

enum { IGNORES_CASE = 1, DOT_IS_ALL = 2 };

typedef struct {
    int32_t low, high;
} range;

typedef struct {
    range ranges[MAX_CLASS_RANGES];
    size_t count;
} character_class;

typedef struct {
    const char *start, *at, *end;
    tk_automaton *automaton;
    character_class set; /* the one being read; they do not nest */
    int depth, n_look_arounds;
    size_t expanded_bytes; /* read again for counted repetitions */
    size_t n_look_ups;
    uint8_t flags, flags_at_mark[MAX_PATTERN_BYTES + 1];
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
    if (self->set.count && low <= TK_LAST_CHARACTER && self->set.ranges[self->set.count - 1].high == low - 1) {
        self->set.ranges[self->set.count - 1].high = high;
        return TK_OK;
    }
    if (self->set.count == MAX_CLASS_RANGES)
        return tk_fail(self->err, TK_LIMIT, "a character class has more than %d ranges", MAX_CLASS_RANGES);
    self->set.ranges[self->set.count++] = (range){low, high};
    return TK_OK;
}

/* `ranges` are sorted by their starts, and may overlap. They may be the set's own, once it has been emptied. */
static tk_status add_ranges(parser *self, const range *ranges, size_t count, bool negated)
{
    int32_t unused = 0;
    for (size_t i = 0; i < count; i++) {
        const range next = ranges[i];
        TK_TRY(negated ? add_range(self, unused, next.low - 1) : add_range(self, next.low, next.high));
        unused = TK_MAX(unused, next.high + 1);
    }
    return negated ? add_range(self, unused, TK_LAST_CHARACTER) : TK_OK;
}

static tk_status count_look_ups(parser *self, size_t count)
{
    self->n_look_ups += count;
    self->automaton->work += count;
    if (self->n_look_ups <= MAX_LOOK_UPS) return TK_OK;
    return tk_fail(self->err, TK_LIMIT, "too large: its cases and categories take more than %d steps", MAX_LOOK_UPS);
}

/* Adds characters that the pattern spells out, and their other cases if it ignores case. */
static tk_status add_literals(parser *self, int32_t low, int32_t high)
{
    TK_TRY(add_range(self, low, high));
    if (!(self->flags & IGNORES_CASE)) return TK_OK;
    TK_TRY(count_look_ups(self, (size_t)(high - low) + 1));
    for (int32_t character = low; character <= high; character++) {
        const int32_t lower = utf8proc_tolower(character), upper = utf8proc_toupper(character);
        const int32_t other = lower == character ? upper : lower;
        /* Engines disagree about the cases that do not lead back, such as those of the dotless i. */
        const bool leads_back = utf8proc_tolower(other) == character || utf8proc_toupper(other) == character;
        if (leads_back && (other < low || other > high)) TK_TRY(add_range(self, other, other));
    }
    return TK_OK;
}

/* What follows \p: one letter, or a name in braces. */
static tk_status read_category(parser *self, bool negated)
{
    const bool has_braces = take(self, "{");
    const char *name = self->at, *end = has_braces ? memchr(name, '}', (size_t)(self->end - name)) : name + 1;
    if (!end || end > self->end) return tk_fail(self->err, TK_INVALID, "it ends inside a class or an escape");
    self->at = end + has_braces;
    const uint32_t named = tk_categories_named(name, (size_t)(end - name), self->flags & IGNORES_CASE);
    if (!named)
        return tk_fail(self->err, TK_UNSUPPORTED, "\\p can be enforced only with a general category, such as L or Nd");
    size_t count;
    const tk_category_run *runs = tk_category_runs(&count);
    TK_TRY(count_look_ups(self, count));
    for (size_t i = 0; i < count; i++)
        if (!(runs[i].category & named) == negated) TK_TRY(add_range(self, runs[i].low, runs[i].high));
    return TK_OK;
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
    case 'p': return read_category(self, letter == 'P');
    default: return tk_fail(self->err, TK_UNSUPPORTED, "\\%c cannot be enforced", letter);
    }
}

static int compare_ranges(const void *a, const void *b)
{
    return ((const range *)a)->low - ((const range *)b)->low;
}

static tk_status complement(parser *self)
{
    const size_t count = self->set.count;
    self->set.count = 0;
    return add_ranges(self, self->set.ranges, count, true);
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
        TK_TRY(add_literals(self, low, high));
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
    if (take(self, ".")) return add_ranges(self, LINE_END, self->flags & DOT_IS_ALL ? 0 : TK_COUNT(LINE_END), true);
    if (take(self, "^")) return add_range(self, AT_START, AT_START);
    if (take(self, "$")) return add_range(self, AT_END, AT_END);
    if (take(self, "*") || take(self, "+") || take(self, "?"))
        return tk_fail(self->err, TK_INVALID, "%c has nothing to repeat", self->at[-1]);
    int32_t character;
    TK_TRY(read_character(self, &character));
    return character == TK_NO_CHARACTER ? TK_OK : add_literals(self, character, character);
}

static tk_status parse_alternatives(parser *self, int32_t from, int32_t to);

/* Reads up to the ":" or ")" after flags such as "i" or "s-i". Patterns are always Unicode, so "u" changes nothing. */
static void read_flags(parser *self)
{
    for (bool is_on = true;;) {
        const uint8_t flag = take(self, "i") ? IGNORES_CASE : take(self, "s") ? DOT_IS_ALL : 0;
        self->flags = is_on ? self->flags | flag : self->flags & (uint8_t)~flag;
        if (flag || (is_on && take(self, "u"))) continue;
        if (!is_on || !take(self, "-")) return;
        is_on = false;
    }
}

static tk_status parse_group(parser *self, int32_t from, int32_t to)
{
    const uint8_t outer_flags = self->flags;
    const int32_t mark = FIRST_MARK + (int32_t)(self->at - self->start);
    if (take(self, "?=") || take(self, "?!") || take(self, "?<=") || take(self, "?<!")) {
        tk_automaton_edge(self->automaton, from, mark, mark, to);
        self->flags_at_mark[mark - FIRST_MARK] = self->flags;
        /* For now its body is only passed over, between two states that nothing reaches. */
        from = tk_automaton_state(self->automaton);
        to = tk_automaton_state(self->automaton);
    } else if (take(self, "?<") || take(self, "?P<")) {
        while (self->at < self->end && !take(self, ">")) self->at++;
    } else if (take(self, "?")) {
        read_flags(self);
        if (take(self, ")")) { /* they hold until the enclosing group ends */
            tk_automaton_skip(self->automaton, from, to);
            return TK_OK;
        }
        if (!take(self, ":")) return tk_fail(self->err, TK_UNSUPPORTED, "only the flags i, s and u can be enforced");
    }
    if (++self->depth > MAX_DEPTH) return tk_fail(self->err, TK_LIMIT, "groups nest more than %d deep", MAX_DEPTH);
    TK_TRY(parse_alternatives(self, from, to));
    self->depth--;
    self->flags = outer_flags;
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

/* Turns the edges of these further characters into edges that read nothing. */
static void forget(tk_automaton *automaton, int32_t low, int32_t high)
{
    for (int32_t i = 0; i < automaton->n_edges; i++) {
        tk_edge *edge = &automaton->edges[i];
        if (edge->low >= low && edge->low <= high) edge->low = edge->high = TK_NO_CHARACTER;
    }
    tk_automaton_simplify(automaton);
}

static void allow_marks_anywhere(tk_automaton *automaton)
{
    for (int32_t state = 0; state < automaton->n_states; state++)
        tk_automaton_edge(automaton, state, FIRST_MARK, LAST_MARK, state);
}

/* Keeps the paths on which no character comes before a ^ or after a $. */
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
    /* The empty string is the one place where a $ may come before a ^. */
    const int32_t empty = tk_automaton_state(&order);
    tk_automaton_edge(&order, TK_STATE_START, AT_END, AT_END, empty);
    tk_automaton_edge(&order, empty, AT_START, AT_END, empty);
    tk_automaton_skip(&order, empty, TK_STATE_ACCEPT);
    allow_marks_anywhere(&order);
    tk_automaton_intersect(automaton, &order);
    tk_automaton_free(&order);
    forget(automaton, AT_START, AT_END);
}

/* Starts an automaton whose strings may have any text before and after what is added between its two states. */
static void allow_text_around(tk_automaton *automaton)
{
    tk_automaton_edge(automaton, TK_STATE_START, 0, TK_LAST_CHARACTER, TK_STATE_START);
    tk_automaton_edge(automaton, TK_STATE_ACCEPT, 0, TK_LAST_CHARACTER, TK_STATE_ACCEPT);
}

static tk_status resolve(parser *self, tk_automaton *automaton, int32_t own_mark);

/* Fills a fresh automaton with the strings that have the mark once, at a place where its look-around fails. */
static tk_status find_failures(parser *self, int32_t mark, tk_automaton *failures)
{
    self->at = self->start + (mark - FIRST_MARK) + strlen("?");
    const bool is_behind = take(self, "<"), is_negative = *self->at++ == '!';
    self->automaton = failures;
    self->flags = self->flags_at_mark[mark - FIRST_MARK];
    allow_text_around(failures);
    const int32_t middle = tk_automaton_state(failures);
    tk_automaton_edge(failures, is_behind ? middle : TK_STATE_START, mark, mark, is_behind ? TK_STATE_ACCEPT : middle);
    TK_TRY(parse_alternatives(self, is_behind ? TK_STATE_START : middle, is_behind ? middle : TK_STATE_ACCEPT));
    TK_TRY(resolve(self, failures, mark));
    if (is_negative) return TK_OK;

    tk_automaton matches = *failures;
    tk_automaton_init(failures);
    allow_text_around(failures);
    tk_automaton_edge(failures, TK_STATE_START, mark, mark, TK_STATE_ACCEPT);
    tk_automaton_subtract(failures, &matches);
    tk_automaton_simplify(failures);
    tk_automaton_free(&matches);
    return TK_OK;
}

/* Keeps the paths on which the look-around holds wherever its mark stands. */
static tk_status resolve_look_around(parser *self, tk_automaton *automaton, int32_t mark)
{
    if (++self->n_look_arounds > MAX_LOOK_AROUNDS)
        return tk_fail(self->err, TK_LIMIT, "more than %d look-arounds", MAX_LOOK_AROUNDS);
    if (automaton->work > (size_t)TK_AUTOMATON_MAX_PAIRINGS)
        return tk_fail(self->err, TK_LIMIT, "too large: its look-arounds take more than %d steps",
                       TK_AUTOMATON_MAX_PAIRINGS);
    tk_automaton failures;
    tk_automaton_init(&failures);
    const tk_status status = find_failures(self, mark, &failures);
    if (status == TK_OK) {
        allow_marks_anywhere(&failures);
        tk_automaton_subtract(automaton, &failures);
        forget(automaton, mark, mark);
    }
    tk_automaton_free(&failures);
    return status;
}

/* The first mark in the pattern that the automaton still has, other than its own; or TK_NO_CHARACTER. */
static int32_t next_mark(const tk_automaton *automaton, int32_t own_mark)
{
    int32_t first = LAST_MARK + 1;
    for (int32_t i = 0; i < automaton->n_edges; i++) {
        const int32_t low = automaton->edges[i].low;
        if (low >= FIRST_MARK && low != own_mark) first = TK_MIN(first, low);
    }
    return first <= LAST_MARK ? first : TK_NO_CHARACTER;
}

/* Leaves no further character but `own_mark`. */
static tk_status resolve(parser *self, tk_automaton *automaton, int32_t own_mark)
{
    resolve_anchors(automaton);
    for (int32_t mark; automaton->status == TK_OK && (mark = next_mark(automaton, own_mark)) != TK_NO_CHARACTER;)
        TK_TRY(resolve_look_around(self, automaton, mark));
    return tk_automaton_check(automaton, self->err);
}

tk_status tk_regex_compile(const char *pattern, size_t size_bytes, tk_automaton *out, tk_error *err)
{
    if (size_bytes > MAX_PATTERN_BYTES) return tk_fail(err, TK_LIMIT, "longer than %d bytes", MAX_PATTERN_BYTES);
    parser self = {.start = pattern, .at = pattern, .end = pattern + size_bytes, .automaton = out, .err = err};
    out->work += size_bytes;
    allow_text_around(out);
    TK_TRY(parse_alternatives(&self, TK_STATE_START, TK_STATE_ACCEPT));
    if (self.at < self.end) return tk_fail(err, TK_INVALID, "a ) closes no group");
    return resolve(&self, out, TK_NO_CHARACTER);
}
