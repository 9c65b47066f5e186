/* Gathers the keywords for strings and numbers from all facets. */
#include "text/schema/scalars.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "text/schema/formats.h"
#include "text/schema/notation.h"
#include "text/schema/number.h"
#include "text/schema/regex.h"

enum { WORK_PER_STEP = 4 }; /* of an automaton's: an edge is made about that often before it is final */

typedef struct {
    uint64_t least, most;
    bool has_pattern;
    tk_automaton pattern; /* all patterns and formats, and the least length */
} string_rules;

static uint64_t count_of(const json_t *number)
{
    return json_number_value(number) < 0x1p53 ? (uint64_t)json_number_value(number) : UINT64_MAX;
}

void tk_scalars_counts(const tk_facets *facets, const char *least_name, const char *most_name, uint64_t *least,
                       uint64_t *most)
{
    *least = 0;
    *most = UINT64_MAX;
    for (size_t i = 0; i < facets->count; i++) {
        const json_t *low = tk_facet_get(facets, i, least_name), *high = tk_facet_get(facets, i, most_name);
        if (low) *least = TK_MAX(*least, count_of(low));
        if (high) *most = TK_MIN(*most, count_of(high));
    }
}

/* Narrows the rules to the strings of `more`, which it frees. After a failure they are as they were. */
static tk_status narrow(const tk_schema_reader *reader, string_rules *rules, tk_automaton *more, tk_status status,
                        const char *keyword)
{
    if (status == TK_OK && rules->has_pattern) {
        tk_automaton_intersect(more, &rules->pattern);
        tk_automaton_simplify(more);
        status = tk_automaton_check(more, reader->err);
    }
    const size_t steps = more->work / WORK_PER_STEP;
    if (status == TK_OK) {
        tk_automaton_free(&rules->pattern);
        rules->pattern = *more;
        rules->has_pattern = true;
    } else {
        tk_automaton_free(more);
        if (reader->strict || status == TK_NO_MEMORY) return tk_fail_within(reader->err, status, "%s", keyword);
    }
    return tk_schema_spend(reader, steps);
}

static tk_status add_pattern(const tk_schema_reader *reader, string_rules *rules, const char *pattern, size_t size,
                             const char *keyword)
{
    tk_automaton more;
    tk_automaton_init(&more);
    return narrow(reader, rules, &more, tk_regex_compile(pattern, size, &more, reader->err), keyword);
}

/* Pydantic's HttpUrl has the format "uri" and no more, so a reply's URI is on the web unless the schema says what it
 * looks like. A tool's may well name a file or a database. */
static tk_status add_format(const tk_schema_reader *reader, string_rules *rules, const tk_facets *facets,
                            const char *format)
{
    const bool only_web =
        !reader->arguments && !tk_facets_find(facets, "pattern") && tk_facets_count_values(facets) == SIZE_MAX;
    tk_buffer pattern = {0};
    tk_format_pattern(format, only_web, &pattern);
    tk_status status = pattern.failed ? tk_fail_memory(reader->err, "reading a schema") : TK_OK;
    if (status == TK_OK && pattern.size)
        status = add_pattern(reader, rules, tk_buffer_text(&pattern), pattern.size, "\"format\"");
    tk_buffer_free(&pattern);
    return status;
}

/* The caller frees the pattern, also after a failure. */
static tk_status read_string_rules(const tk_schema_reader *reader, const tk_facets *facets, string_rules *rules)
{
    tk_scalars_counts(facets, "minLength", "maxLength", &rules->least, &rules->most);
    for (size_t i = 0; i < facets->count; i++) {
        const json_t *pattern = tk_facet_get(facets, i, "pattern");
        const char *format = json_string_value(tk_facet_get(facets, i, "format"));
        if (format) TK_TRY(add_format(reader, rules, facets, format));
        if (pattern)
            TK_TRY(add_pattern(reader, rules, json_string_value(pattern), json_string_length(pattern), "\"pattern\""));
    }
    if (!rules->has_pattern || rules->least == 0) return TK_OK;
    tk_automaton lengths;
    tk_automaton_init(&lengths);
    tk_automaton_at_least(&lengths, rules->least);
    return narrow(reader, rules, &lengths, TK_OK, "\"minLength\" with a pattern or format");
}

tk_status tk_scalars_string(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                            tk_node_id *out)
{
    string_rules rules = {0};
    const tk_status status = read_string_rules(reader, facets, &rules);
    if (status == TK_OK && rules.has_pattern)
        *out = tk_json_text_automaton(text, &rules.pattern, rules.most, "\"");
    else
        *out = tk_json_text_string(text, rules.least, rules.most, TK_NODE_RETURN);
    tk_automaton_free(&rules.pattern);
    return status;
}

tk_status tk_scalars_raw_string(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                                tk_node_id *out)
{
    tk_grammar *grammar = text->grammar;
    string_rules rules = {.has_pattern = true};
    tk_automaton_init(&rules.pattern);
    tk_automaton_without(&rules.pattern, TK_RAW_QUOTE);
    tk_status status = tk_automaton_check(&rules.pattern, reader->err);
    if (status == TK_OK) status = read_string_rules(reader, facets, &rules);
    if (status == TK_OK) {
        const tk_node_id inside = tk_json_text_bare(text, &rules.pattern, rules.most);
        const tk_node_id end = tk_grammar_text(grammar, TK_RAW_QUOTE, TK_NODE_RETURN);
        *out = tk_grammar_text(grammar, TK_RAW_QUOTE, tk_grammar_call(grammar, inside, end));
    }
    tk_automaton_free(&rules.pattern);
    return status;
}

/* With a pattern, single quotes are only for the strings that need no escape in them. */
tk_status tk_scalars_python_string(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                                   tk_node_id *out)
{
    static const char UNESCAPED[] = "^[^\\x00-\\x1f'\"\\\\]*$";
    string_rules rules = {0};
    tk_status status = read_string_rules(reader, facets, &rules);
    if (status == TK_OK && rules.has_pattern) {
        *out = tk_json_text_automaton(text, &rules.pattern, rules.most, "\"");
        tk_schema_reader exact = *reader; /* a pattern that is left out would let an apostrophe through */
        exact.strict = true;
        status = add_pattern(&exact, &rules, UNESCAPED, strlen(UNESCAPED), "\"pattern\"");
        if (status == TK_OK)
            *out =
                tk_grammar_either(text->grammar, *out, tk_json_text_automaton(text, &rules.pattern, rules.most, "'"));
    } else if (status == TK_OK) {
        *out = tk_json_text_python_string(text, rules.least, rules.most);
    }
    tk_automaton_free(&rules.pattern);
    return status;
}

static tk_status matches(const tk_schema_reader *reader, const tk_automaton *pattern, const char *text, size_t size,
                         bool *found)
{
    tk_automaton common;
    tk_automaton_init(&common);
    tk_automaton_only(&common, text, size);
    tk_automaton_intersect(&common, pattern);
    tk_automaton_simplify(&common);
    tk_status status = tk_schema_spend(reader, common.work / WORK_PER_STEP);
    if (status == TK_OK) status = tk_automaton_check(&common, reader->err);
    *found = status == TK_OK && !tk_automaton_is_empty(&common);
    tk_automaton_free(&common);
    return status;
}

tk_status tk_scalars_tagged_string(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                                   tk_node_id *out)
{
    string_rules rules = {.has_pattern = true};
    tk_automaton_init(&rules.pattern);
    tk_automaton_without(&rules.pattern, TK_PARAMETER_CLOSE);
    bool may_be_empty = false;
    tk_status status = tk_automaton_check(&rules.pattern, reader->err);
    if (status == TK_OK) status = read_string_rules(reader, facets, &rules);
    if (status == TK_OK) status = matches(reader, &rules.pattern, "", 0, &may_be_empty);
    if (status == TK_OK) {
        *out = tk_grammar_text(text->grammar, "\n", tk_json_text_bare(text, &rules.pattern, rules.most));
        if (may_be_empty) *out = tk_grammar_either(text->grammar, *out, TK_NODE_RETURN);
    }
    tk_automaton_free(&rules.pattern);
    return status;
}

static tk_node_id tagged_string(tk_grammar *grammar, const char *bytes, size_t size)
{
    const char *closing = TK_PARAMETER_CLOSE, *after_newline = closing + 1;
    if (strncmp(bytes, after_newline, strlen(after_newline)) == 0 || memmem(bytes, size, closing, strlen(closing)))
        return TK_NODE_FAIL;
    return tk_grammar_text(grammar, "\n", tk_grammar_bytes(grammar, bytes, size, TK_NODE_RETURN));
}

tk_node_id tk_scalars_literal(tk_json_text *text, const json_t *value, tk_schema_form form)
{
    tk_grammar *grammar = text->grammar;
    if (form == TK_SCHEMA_JSON) return tk_json_text_literal(text, value, TK_NODE_RETURN);
    if (tk_is_notation(form)) return tk_notation_literal(text, value, form, TK_NODE_RETURN);
    if (json_is_string(value))
        return form == TK_SCHEMA_TAGS ? tagged_string(grammar, json_string_value(value), json_string_length(value))
                                      : TK_NODE_FAIL;
    tk_node_id any = tk_json_text_literal(text, value, TK_NODE_RETURN);
    if (json_is_null(value) || json_is_boolean(value)) {
        const tk_json_word *word = &tk_json_words[json_is_null(value) ? 0 : json_is_true(value) ? 1 : 2];
        any = tk_grammar_either(grammar, any, tk_grammar_text(grammar, word->python, TK_NODE_RETURN));
    }
    return tk_grammar_text(grammar, "\n", any);
}

/* `sign` is 1 for a lower bound and -1 for an upper. */
static void tighten(long double *bound, bool *exclusive, const json_t *value, bool value_exclusive, int sign)
{
    if (!json_is_number(value)) return;
    const long double number = tk_schema_number(value);
    if (number == *bound) *exclusive |= value_exclusive;
    if (sign * number <= sign * *bound) return;
    *bound = number;
    *exclusive = value_exclusive;
}

static tk_status add_divisor(const tk_schema_reader *reader, tk_number_range *range, double divisor)
{
    if (tk_number_add_divisor(range, divisor) || !reader->strict) return TK_OK;
    if (divisor <= 0) return tk_fail(reader->err, TK_INVALID, "\"multipleOf\" must be above 0");
    return tk_fail(reader->err, TK_UNSUPPORTED, "\"multipleOf\" %.17g has too many digits to be enforced", divisor);
}

static tk_status read_range(const tk_schema_reader *reader, const tk_facets *facets, tk_number_range *range)
{
    const bool is_integer = !(tk_facets_types(facets) & TK_JSON_FRACTION);
    *range = (tk_number_range){-INFINITY, INFINITY, .is_integer = is_integer, .divisor = is_integer};
    for (size_t i = 0; i < facets->count; i++) {
        /* In draft 4 the exclusive keywords are flags on the other two. */
        const json_t *above = tk_facet_get(facets, i, "exclusiveMinimum");
        const json_t *below = tk_facet_get(facets, i, "exclusiveMaximum");
        tighten(&range->least, &range->above_least, tk_facet_get(facets, i, "minimum"), json_is_true(above), 1);
        tighten(&range->least, &range->above_least, above, true, 1);
        tighten(&range->most, &range->below_most, tk_facet_get(facets, i, "maximum"), json_is_true(below), -1);
        tighten(&range->most, &range->below_most, below, true, -1);
        const json_t *divisor = tk_facet_get(facets, i, "multipleOf");
        if (divisor) TK_TRY(add_divisor(reader, range, json_number_value(divisor)));
    }
    return TK_OK;
}

tk_status tk_scalars_number(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                            tk_node_id *out)
{
    tk_number_range range;
    TK_TRY(read_range(reader, facets, &range));
    if (isinf(range.least) && isinf(range.most) && range.divisor == range.is_integer) {
        *out = tk_json_text_number(text, range.is_integer, TK_NODE_RETURN);
        return TK_OK;
    }
    tk_automaton spellings;
    tk_automaton_init(&spellings);
    tk_number_spellings(&range, &spellings);
    tk_status status = tk_automaton_check(&spellings, reader->err);
    if (status == TK_OK) status = tk_schema_spend(reader, spellings.work);
    if (status == TK_OK) *out = tk_json_text_automaton(text, &spellings, UINT64_MAX, "");
    tk_automaton_free(&spellings);
    return status;
}

static tk_status string_fits(const tk_schema_reader *reader, const string_rules *rules, const json_t *value, bool *fits)
{
    const char *bytes = json_string_value(value);
    const size_t size = json_string_length(value);
    uint64_t length = 0;
    for (size_t i = 0; i < size; i++) length += (bytes[i] & 0xc0) != 0x80;
    *fits = length >= rules->least && length <= rules->most;
    TK_TRY(tk_schema_spend(reader, size / TK_SCHEMA_BYTES_PER_STEP));
    return *fits && rules->has_pattern ? matches(reader, &rules->pattern, bytes, size, fits) : TK_OK;
}

static tk_status refuse_structure(const tk_schema_reader *reader, const tk_facets *facets)
{
    static const char *const NAMES[] = {
        "properties", "required",    "additionalProperties", "items",         "prefixItems",   "minItems",
        "maxItems",   "uniqueItems", "patternProperties",    "propertyNames", "minProperties", "maxProperties"};
    for (size_t i = 0; reader->strict && i < TK_COUNT(NAMES); i++) {
        if (tk_facets_find(facets, NAMES[i]))
            return tk_fail(reader->err, TK_UNSUPPORTED,
                           "\"%s\" cannot be enforced beside an object or array in \"enum\" or \"const\"", NAMES[i]);
    }
    return TK_OK;
}

static tk_status add_values(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                            tk_schema_form form, string_rules *rules, tk_node_id *out)
{
    const size_t count = tk_facets_count_values(facets);
    if (count > TK_SCHEMA_MAX_VALUES)
        return tk_fail(reader->err, TK_LIMIT, "\"enum\" has %zu values: the limit is %d", count, TK_SCHEMA_MAX_VALUES);
    tk_number_range range;
    TK_TRY(read_range(reader, facets, &range));
    if (tk_facets_types(facets) & TK_JSON_STRING) TK_TRY(read_string_rules(reader, facets, rules));
    for (size_t i = 0; i < count; i++) {
        const json_t *value = tk_facets_value(facets, i);
        bool fits = tk_facets_allow_value(reader, facets, facets, i);
        if (fits && json_is_string(value)) TK_TRY(string_fits(reader, rules, value, &fits));
        if (fits && json_is_number(value)) fits = tk_number_in_range(&range, tk_schema_number(value));
        if (fits && (json_is_array(value) || json_is_object(value))) TK_TRY(refuse_structure(reader, facets));
        if (fits) *out = tk_grammar_either(text->grammar, *out, tk_scalars_literal(text, value, form));
        TK_TRY(tk_schema_spend(reader, 1));
        if (text->grammar->status != TK_OK) break;
    }
    return TK_OK;
}

tk_status tk_scalars_listed(const tk_schema_reader *reader, tk_json_text *text, const tk_facets *facets,
                            tk_schema_form form, tk_node_id *out)
{
    string_rules rules = {0};
    *out = TK_NODE_FAIL;
    const tk_status status = add_values(reader, text, facets, form, &rules, out);
    tk_automaton_free(&rules.pattern);
    return status;
}
