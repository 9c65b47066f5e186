/* Spells JSON's pieces in bytes. */
#include "text/schema/json_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <utf8proc.h>

#include "base/memory.h"
#include "base/util.h"

enum { MAX_INDENT = 32, MAX_WHOLE_DIGITS = 19, MAX_FRACTION_DIGITS = 20, MAX_EXPONENT_DIGITS = 2 };

const tk_json_word tk_json_words[] = {{"null", "None"}, {"true", "True"}, {"false", "False"}, {0}};

void tk_json_text_free(tk_json_text *text)
{
    tk_intern_free(&text->ranges);
    tk_free(text->range_rules);
}

/* `ranges` holds the two ends of each. */
static tk_node_id one_of(tk_grammar *grammar, const char *ranges, tk_node_id next)
{
    tk_node_id any = TK_NODE_FAIL;
    for (; *ranges; ranges += 2)
        any = tk_grammar_either(grammar, any, tk_grammar_byte(grammar, (uint8_t)ranges[0], (uint8_t)ranges[1], next));
    return any;
}

static tk_node_id up_to(tk_grammar *grammar, int count, const char *ranges, tk_node_id next)
{
    tk_node_id rest = next;
    while (count-- > 0) rest = tk_grammar_either(grammar, next, one_of(grammar, ranges, rest));
    return rest;
}

tk_node_id tk_json_text_space(tk_json_text *text, tk_node_id next)
{
    tk_grammar *grammar = text->grammar;
    if (!text->space) {
        const tk_node_id indent = up_to(grammar, MAX_INDENT, "  \t\t", TK_NODE_RETURN);
        const tk_node_id lines = tk_grammar_text(grammar, "\n", up_to(grammar, 1, "\n\n", indent));
        text->space = tk_grammar_either(grammar, lines, up_to(grammar, 1, "  ", TK_NODE_RETURN));
    }
    return tk_grammar_call(grammar, text->space, next);
}

tk_node_id tk_json_text_comma(tk_json_text *text, tk_node_id next)
{
    return tk_grammar_text(text->grammar, ",", tk_json_text_space(text, next));
}

tk_node_id tk_json_text_colon(tk_json_text *text, tk_node_id next)
{
    return tk_grammar_text(text->grammar, ":", up_to(text->grammar, 1, "  ", next));
}

static tk_node_id digits(tk_grammar *grammar, const char *first, int most, tk_node_id next)
{
    return one_of(grammar, first, up_to(grammar, most - 1, "09", next));
}

static tk_node_id fraction_and_exponent(tk_grammar *grammar)
{
    const tk_node_id power = up_to(grammar, 1, "++--", digits(grammar, "09", MAX_EXPONENT_DIGITS, TK_NODE_RETURN));
    const tk_node_id exponent = tk_grammar_either(grammar, TK_NODE_RETURN, one_of(grammar, "eeEE", power));
    const tk_node_id fraction = tk_grammar_text(grammar, ".", digits(grammar, "09", MAX_FRACTION_DIGITS, exponent));
    return tk_grammar_either(grammar, exponent, fraction);
}

tk_node_id tk_json_text_number(tk_json_text *text, bool whole, tk_node_id next)
{
    tk_grammar *grammar = text->grammar;
    tk_node_id *rule = whole ? &text->integer : &text->number;
    if (!*rule) {
        const tk_node_id rest = whole ? TK_NODE_RETURN : fraction_and_exponent(grammar);
        const tk_node_id zero = tk_grammar_text(grammar, "0", rest);
        *rule =
            up_to(grammar, 1, "--", tk_grammar_either(grammar, zero, digits(grammar, "19", MAX_WHOLE_DIGITS, rest)));
    }
    return tk_grammar_call(grammar, *rule, next);
}

static int append_dump(const char *bytes, size_t size, void *buffer)
{
    tk_buffer_append(buffer, bytes, size);
    return 0;
}

/* The fewest significant digits that give back every real number in the value. */
static int precision_of(const json_t *value)
{
    int precision = 15;
    for (char text[32]; json_is_real(value) && precision < 17; precision++) {
        snprintf(text, sizeof text, "%.*g", precision, json_real_value(value));
        if (strtod(text, NULL) == json_real_value(value)) break;
    }
    const char *key;
    size_t index;
    json_t *item;
    json_array_foreach (value, index, item) {
        const int needed = precision_of(item);
        precision = TK_MAX(precision, needed);
    }
    json_object_foreach ((json_t *)value, key, item) {
        const int needed = precision_of(item);
        precision = TK_MAX(precision, needed);
    }
    return precision;
}

void tk_json_spell(tk_buffer *out, const json_t *value)
{
    const size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(precision_of(value));
    if (json_dump_callback(value, append_dump, out, flags) != 0) out->failed = true;
}

tk_node_id tk_json_text_literal(tk_json_text *text, const json_t *value, tk_node_id next)
{
    tk_buffer spelling = {0};
    tk_json_spell(&spelling, value);
    if (spelling.failed) text->grammar->status = TK_NO_MEMORY;
    next = tk_grammar_bytes(text->grammar, spelling.data, spelling.size, next);
    tk_buffer_free(&spelling);
    return next;
}

/* Splits the range until each byte of its encodings runs over a range of its own. It holds no surrogate. */
static tk_node_id utf8_range(tk_grammar *grammar, int32_t low, int32_t high)
{
    static const int32_t LAST_OF_SIZE[] = {0x7f, 0x7ff, 0xffff};
    if (low > high) return TK_NODE_FAIL;
    int32_t cut = -1;
    for (int i = 0; i < 3 && cut < 0; i++) {
        if (low <= LAST_OF_SIZE[i] && LAST_OF_SIZE[i] < high) cut = LAST_OF_SIZE[i];
    }
    for (int32_t tail = 0x3f; high > 0x7f && cut < 0 && (low | tail) != (high | tail); tail = tail << 6 | 0x3f) {
        if (low & tail)
            cut = low | tail;
        else if (~high & tail)
            cut = (high & ~tail) - 1;
    }
    if (cut >= 0) {
        const tk_node_id first = utf8_range(grammar, low, cut);
        return tk_grammar_either(grammar, first, utf8_range(grammar, cut + 1, high));
    }
    utf8proc_uint8_t lows[4], highs[4];
    utf8proc_encode_char(low, lows);
    tk_node_id next = TK_NODE_RETURN;
    for (utf8proc_ssize_t i = utf8proc_encode_char(high, highs); i-- > 0;)
        next = tk_grammar_byte(grammar, lows[i], highs[i], next);
    return next;
}

/* A rule for the characters of the range that stand for themselves in a string. */
static tk_node_id unescaped(tk_grammar *grammar, int32_t low, int32_t high)
{
    static const int32_t PLAIN[][2] = {{' ', '!'}, {'#', '['}, {']', 0xd7ff}, {0xe000, TK_LAST_CHARACTER}};
    tk_node_id any = TK_NODE_FAIL;
    for (size_t i = 0; i < TK_COUNT(PLAIN); i++) {
        const tk_node_id part = utf8_range(grammar, TK_MAX(low, PLAIN[i][0]), TK_MIN(high, PLAIN[i][1]));
        any = tk_grammar_either(grammar, any, part);
    }
    return any;
}

static tk_node_id any_escape(tk_grammar *grammar)
{
    static const char HEX[] = "09afAF";
    const tk_node_id last_two = one_of(grammar, HEX, one_of(grammar, HEX, TK_NODE_RETURN));
    const tk_node_id second =
        tk_grammar_text(grammar, "\\u", one_of(grammar, "ddDD", one_of(grammar, "cfCF", last_two)));
    const tk_node_id pair = one_of(grammar, "89abAB", one_of(grammar, HEX, one_of(grammar, HEX, second)));
    const tk_node_id after_d = tk_grammar_either(grammar, pair, one_of(grammar, "07", last_two));
    const tk_node_id without_d = one_of(grammar, "09acefACEF", one_of(grammar, HEX, last_two));
    const tk_node_id code = tk_grammar_either(grammar, without_d, one_of(grammar, "ddDD", after_d));
    const tk_node_id letter = one_of(grammar, "\"\"\\\\//bbffnnrrtt", TK_NODE_RETURN);
    return tk_grammar_text(grammar, "\\", tk_grammar_either(grammar, letter, tk_grammar_text(grammar, "u", code)));
}

tk_node_id tk_json_text_count(tk_json_text *text, uint64_t least, uint64_t most, tk_node_id item)
{
    if (most == UINT64_MAX) return tk_grammar_counter(text->grammar, TK_STEP_COUNT_UP_TO, least, item);
    return tk_grammar_counter(text->grammar, TK_STEP_COUNT_BELOW, most, item);
}

/* A rule for so many of the rule `character`, between two quotes. */
static tk_node_id quoted(tk_json_text *text, const char *quote, tk_node_id character, uint64_t least, uint64_t most)
{
    tk_grammar *grammar = text->grammar;
    if (least > most) return TK_NODE_FAIL;
    const tk_node_id loop = tk_grammar_choice(grammar), end = tk_grammar_text(grammar, quote, TK_NODE_RETURN);
    tk_grammar_add_way(grammar, loop, tk_grammar_counter(grammar, TK_STEP_AT_LEAST, least, end));
    tk_grammar_add_way(grammar, loop, tk_json_text_count(text, least, most, tk_grammar_call(grammar, character, loop)));
    return tk_grammar_text(grammar, quote, loop);
}

tk_node_id tk_json_text_string(tk_json_text *text, uint64_t least, uint64_t most, tk_node_id next)
{
    tk_grammar *grammar = text->grammar;
    if (!text->character) {
        const tk_node_id escape = any_escape(grammar);
        text->character = tk_grammar_either(grammar, escape, unescaped(grammar, 0, TK_LAST_CHARACTER));
    }
    return tk_grammar_call(grammar, quoted(text, "\"", text->character, least, most), next);
}

tk_node_id tk_json_text_python_string(tk_json_text *text, uint64_t least, uint64_t most)
{
    tk_grammar *grammar = text->grammar;
    tk_node_id *characters = text->python_characters;
    if (!characters[0]) {
        tk_node_id common =
            tk_grammar_either(grammar, any_escape(grammar), tk_grammar_text(grammar, "\\'", TK_NODE_RETURN));
        common = tk_grammar_either(grammar, common, one_of(grammar, "\t\n !#&", TK_NODE_RETURN));
        common = tk_grammar_either(grammar, common, unescaped(grammar, '(', TK_LAST_CHARACTER));
        characters[0] = tk_grammar_either(grammar, common, tk_grammar_text(grammar, "'", TK_NODE_RETURN));
        characters[1] = tk_grammar_either(grammar, common, tk_grammar_text(grammar, "\"", TK_NODE_RETURN));
    }
    const tk_node_id doubled = quoted(text, "\"", characters[0], least, most);
    return tk_grammar_either(grammar, doubled, quoted(text, "'", characters[1], least, most));
}

bool tk_json_escape(uint8_t character, char escape[TK_JSON_ESCAPE_BYTES])
{
    static const char CHARACTERS[] = "\"\\\b\f\n\r\t", LETTERS[] = "\"\\bfnrt";
    const char *listed = character ? strchr(CHARACTERS, character) : NULL;
    if (listed)
        snprintf(escape, TK_JSON_ESCAPE_BYTES, "%c", LETTERS[listed - CHARACTERS]);
    else if (character < ' ')
        snprintf(escape, TK_JSON_ESCAPE_BYTES, "u%04x", character);
    return listed || character < ' ';
}

/* A rule for what follows the backslash, for the characters of the range that need one. */
static tk_node_id needed_escapes(tk_grammar *grammar, int32_t low, int32_t high)
{
    tk_node_id any = TK_NODE_FAIL;
    for (int32_t character = low; character <= TK_MIN(high, '\\'); character++) {
        char escape[TK_JSON_ESCAPE_BYTES];
        if (tk_json_escape((uint8_t)character, escape))
            any = tk_grammar_either(grammar, any, tk_grammar_text(grammar, escape, TK_NODE_RETURN));
    }
    return any;
}

static tk_node_id range_rule(tk_grammar *grammar, int32_t low, int32_t high, bool bare)
{
    if (bare) {
        const tk_node_id below_surrogates = utf8_range(grammar, low, TK_MIN(high, 0xd7ff));
        return tk_grammar_either(grammar, below_surrogates, utf8_range(grammar, TK_MAX(low, 0xe000), high));
    }
    const tk_node_id escaped = tk_grammar_text(grammar, "\\", needed_escapes(grammar, low, high));
    return tk_grammar_either(grammar, escaped, unescaped(grammar, low, high));
}

static tk_node_id character_range(tk_json_text *text, int32_t low, int32_t high, bool bare, tk_node_id next)
{
    tk_grammar *grammar = text->grammar;
    if (low == TK_NO_CHARACTER) return next;
    if ((low > '"' && high < '\\') || ((bare || low > '\\') && high <= 0x7f))
        return tk_grammar_byte(grammar, (uint8_t)low, (uint8_t)high, next);
    const int32_t count = text->ranges.count;
    const bool has_room =
        tk_reserve(&text->range_rules, &text->range_rules_capacity, (size_t)count + 1, sizeof *text->range_rules);
    const int32_t id = has_room ? tk_intern_add(&text->ranges, (int32_t[]){low, high, bare}, 3 * sizeof low) : -1;
    if (id < 0) {
        grammar->status = TK_NO_MEMORY;
        return TK_NODE_FAIL;
    }
    if (id == count) text->range_rules[id] = range_rule(grammar, low, high, bare);
    return tk_grammar_call(grammar, text->range_rules[id], next);
}

/* A character is let through only if the shortest way on from it fits too, so the limit is never a dead end. */
static tk_node_id spell_automaton(tk_json_text *text, const tk_automaton *automaton, uint64_t most, const char *quote,
                                  bool bare)
{
    tk_grammar *grammar = text->grammar;
    int32_t *distances = tk_automaton_distances(automaton);
    if (!distances) grammar->status = TK_NO_MEMORY;
    const tk_node_id first = grammar->count; /* state i is the node first + i */
    for (int32_t state = 0; state < automaton->n_states; state++) tk_grammar_choice(grammar);
    for (int32_t i = 0; i < automaton->n_edges && grammar->status == TK_OK; i++) {
        const tk_edge *edge = &automaton->edges[i];
        if (distances[edge->to] < 0 || (uint64_t)distances[edge->to] > most) continue;
        tk_node_id way = character_range(text, edge->low, edge->high, bare, first + edge->to);
        if (most != UINT64_MAX && edge->low != TK_NO_CHARACTER)
            way = tk_grammar_counter(grammar, TK_STEP_COUNT_BELOW, most - (uint64_t)distances[edge->to], way);
        tk_grammar_add_way(grammar, first + edge->from, way);
    }
    tk_grammar_add_way(grammar, first + TK_STATE_ACCEPT, tk_grammar_text(grammar, quote, TK_NODE_RETURN));
    const bool fits = grammar->status == TK_OK && (uint64_t)distances[TK_STATE_START] <= most;
    tk_free(distances);
    return fits ? tk_grammar_text(grammar, quote, first + TK_STATE_START) : TK_NODE_FAIL;
}

tk_node_id tk_json_text_automaton(tk_json_text *text, const tk_automaton *automaton, uint64_t most, const char *quote)
{
    return spell_automaton(text, automaton, most, quote, false);
}

tk_node_id tk_json_text_bare(tk_json_text *text, const tk_automaton *automaton, uint64_t most)
{
    return spell_automaton(text, automaton, most, "", true);
}
