/* Reads a schema's keywords: which are known, which are well formed, and where a $ref points. */
#include "text/schema/facets.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/util.h"

enum { MAX_REFERENCE_DEPTH = 64 };

long double tk_schema_number(const json_t *number)
{
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_real_value(number);
}

static unsigned types_named(const json_t *names)
{
    static const struct {
        const char *name;
        unsigned types;
    } TYPES[] = {{"null", TK_JSON_NULL},       {"boolean", TK_JSON_BOOLEAN},
                 {"integer", TK_JSON_INTEGER}, {"number", TK_JSON_INTEGER | TK_JSON_FRACTION},
                 {"string", TK_JSON_STRING},   {"array", TK_JSON_ARRAY},
                 {"object", TK_JSON_OBJECT}};
    for (size_t i = 0; json_is_string(names) && i < TK_COUNT(TYPES); i++) {
        if (strcmp(json_string_value(names), TYPES[i].name) == 0) return TYPES[i].types;
    }
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(names) && i < TK_COUNT(TYPES); i++) {
        const unsigned one = json_is_string(json_array_get(names, i)) ? types_named(json_array_get(names, i)) : 0;
        if (!one) return 0;
        types |= one;
    }
    return types;
}

typedef enum { ANYTHING, TYPE, FLAG, TEXT, NUMBER, BOUND, COUNT, LIST, MAP, SCHEMA, ITEMS, UNENFORCED } keyword_kind;

typedef struct {
    const char *name;
    keyword_kind kind;
    unsigned implied_types;
} keyword;

enum { NUMBERS = TK_JSON_INTEGER | TK_JSON_FRACTION };

/* Every keyword that can make a value invalid, in drafts 4 to 2020-12. Any other is an annotation. */
static const keyword KEYWORDS[] = {
    {"type", TYPE, 0},
    {"const", ANYTHING, 0},
    {"enum", LIST, 0},
    {"anyOf", LIST, 0},
    {"oneOf", LIST, 0},
    {"allOf", LIST, 0},
    {"$ref", TEXT, 0},
    {"properties", MAP, TK_JSON_OBJECT},
    {"required", LIST, TK_JSON_OBJECT},
    {"additionalProperties", SCHEMA, TK_JSON_OBJECT},
    {"patternProperties", MAP, TK_JSON_OBJECT},
    {"propertyNames", SCHEMA, TK_JSON_OBJECT},
    {"minProperties", COUNT, TK_JSON_OBJECT},
    {"maxProperties", COUNT, TK_JSON_OBJECT},
    {"items", ITEMS, TK_JSON_ARRAY},
    {"prefixItems", LIST, TK_JSON_ARRAY},
    {"additionalItems", SCHEMA, TK_JSON_ARRAY},
    {"minItems", COUNT, TK_JSON_ARRAY},
    {"maxItems", COUNT, TK_JSON_ARRAY},
    {"uniqueItems", FLAG, TK_JSON_ARRAY},
    {"minLength", COUNT, TK_JSON_STRING},
    {"maxLength", COUNT, TK_JSON_STRING},
    {"pattern", TEXT, TK_JSON_STRING},
    {"format", TEXT, TK_JSON_STRING},
    {"minimum", NUMBER, NUMBERS},
    {"maximum", NUMBER, NUMBERS},
    {"exclusiveMinimum", BOUND, NUMBERS},
    {"exclusiveMaximum", BOUND, NUMBERS},
    {"multipleOf", NUMBER, NUMBERS},
    {"not", UNENFORCED, 0},
    {"if", UNENFORCED, 0},
    {"contains", UNENFORCED, 0},
    {"unevaluatedItems", UNENFORCED, 0},
    {"dependencies", UNENFORCED, 0},
    {"dependentRequired", UNENFORCED, 0},
    {"dependentSchemas", UNENFORCED, 0},
    {"unevaluatedProperties", UNENFORCED, 0},
    {"$dynamicRef", UNENFORCED, 0},
    {"$recursiveRef", UNENFORCED, 0},
};

static const keyword *keyword_named(const char *name)
{
    for (size_t i = 0; i < TK_COUNT(KEYWORDS); i++) {
        if (strcmp(name, KEYWORDS[i].name) == 0) return &KEYWORDS[i];
    }
    return NULL;
}

/* NULL if the value is well formed, or else what it should be. */
static const char *wanted_instead(keyword_kind kind, const json_t *value)
{
    const bool is_schema = json_is_object(value) || json_is_boolean(value);
    const double number = json_is_number(value) ? json_number_value(value) : -1;
    switch (kind) {
    case TYPE: return types_named(value) ? NULL : "a JSON type's name, or a list of them";
    case FLAG: return json_is_boolean(value) ? NULL : "true or false";
    case TEXT: return json_is_string(value) ? NULL : "a string";
    case NUMBER: return json_is_number(value) ? NULL : "a number";
    case BOUND: return json_is_number(value) || json_is_boolean(value) ? NULL : "a number";
    case COUNT: return number >= 0 && number == floor(number) ? NULL : "a whole number, 0 or more";
    case LIST: return json_is_array(value) ? NULL : "an array";
    case MAP: return json_is_object(value) ? NULL : "an object";
    case SCHEMA: return is_schema ? NULL : "a schema";
    case ITEMS: return is_schema || json_is_array(value) ? NULL : "a schema";
    default: return NULL;
    }
}

static const json_t *get(const json_t *schema, const char *name)
{
    const json_t *value = json_object_get(schema, name);
    return value && !wanted_instead(keyword_named(name)->kind, value) ? value : NULL;
}

const json_t *tk_facet_get(const tk_facets *facets, size_t index, const char *name)
{
    return get(facets->items[index].schema, name);
}

const json_t *tk_facets_find(const tk_facets *facets, const char *name)
{
    const json_t *value = NULL;
    for (size_t i = 0; i < facets->count && !value; i++) value = tk_facet_get(facets, i, name);
    return value;
}

tk_status tk_schema_spend(const tk_schema_reader *reader, size_t steps)
{
    *reader->work += steps;
    if (*reader->work <= TK_SCHEMA_MAX_WORK) return TK_OK;
    return tk_fail(reader->err, TK_LIMIT, "too complex: the limit is %d steps to compile", TK_SCHEMA_MAX_WORK);
}

/* Sets `constrains` if the schema does more than annotate and point at others. */
static tk_status check_keywords(const tk_schema_reader *reader, const json_t *schema, bool *constrains)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)schema, name, value) {
        const keyword *known = keyword_named(name);
        if (!known) continue;
        *constrains |= strcmp(name, "$ref") != 0 && strcmp(name, "allOf") != 0;
        if (!reader->strict) continue;
        if (known->kind == UNENFORCED)
            return tk_fail(reader->err, TK_UNSUPPORTED, "the keyword \"%s\" cannot be enforced", name);
        const char *wanted = wanted_instead(known->kind, value);
        if (wanted) return tk_fail(reader->err, TK_INVALID, "\"%s\" must be %s", name, wanted);
    }
    return TK_OK;
}

/* Undoes the URI's and the JSON pointer's escapes in one step of a path, and moves past it. */
static void read_step(const char **path, tk_buffer *step)
{
    const char *at = *path;
    tk_buffer_truncate(step, 0);
    for (; *at && *at != '/'; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        } else if (byte == '~' && (at[1] == '0' || at[1] == '1')) {
            byte = *++at == '0' ? '~' : '/';
        }
        tk_buffer_append(step, &byte, 1);
    }
    *path = at;
}

static tk_status resolve(const tk_schema_reader *reader, const char *reference, const json_t **target)
{
    const bool is_pointer = reference[0] == '#' && (reference[1] == '/' || reference[1] == '\0');
    tk_buffer step = {0};
    *target = is_pointer ? reader->root : NULL;
    for (const char *path = reference + 1; *target && *path++ == '/';) {
        read_step(&path, &step);
        const char *name = tk_buffer_text(&step);
        const bool is_index = json_is_array(*target) && isdigit((unsigned char)name[0]);
        *target = is_index ? json_array_get(*target, strtoul(name, NULL, 10)) : json_object_get(*target, name);
    }
    const bool failed = step.failed;
    tk_buffer_free(&step);
    if (failed) return tk_fail_memory(reader->err, "reading a schema");
    if (*target || !reader->strict) return TK_OK;
    return tk_fail(reader->err, is_pointer ? TK_INVALID : TK_UNSUPPORTED,
                   "\"$ref\" must point into this schema, as in #/$defs/name; \"%.200s\" does not", reference);
}

static tk_status add(const tk_schema_reader *reader, tk_facets *facets, const json_t *schema, int depth)
{
    TK_TRY(tk_schema_spend(reader, 1 + json_object_size(schema)));
    facets->impossible |= json_is_false(schema);
    if (schema && reader->strict && wanted_instead(SCHEMA, schema))
        return tk_fail(reader->err, TK_INVALID, "a schema must be an object, true or false");
    if (!json_is_object(schema)) return TK_OK;
    bool constrains = false;
    TK_TRY(check_keywords(reader, schema, &constrains));
    /* One with a branch taken counts as new, so that a circle through anyOf runs into the limit. */
    for (const tk_facet *facet = facets->items; facet < facets->items + facets->count; facet++)
        constrains &= facet->schema != schema || facet->any_of || facet->one_of;
    if (depth > MAX_REFERENCE_DEPTH)
        return tk_fail(reader->err, TK_LIMIT, "\"$ref\" or \"allOf\" runs in a circle, or nests more than %d deep",
                       MAX_REFERENCE_DEPTH);
    if (constrains && facets->count == TK_MAX_FACETS)
        return tk_fail(reader->err, TK_LIMIT,
                       "\"$ref\", \"allOf\" or \"anyOf\" runs in a circle, or gives one value more than %d schemas",
                       TK_MAX_FACETS);
    if (constrains) facets->items[facets->count++] = (tk_facet){.schema = schema};

    const json_t *reference = get(schema, "$ref"), *parts = get(schema, "allOf"), *target;
    if (reference) {
        TK_TRY(tk_schema_spend(reader, json_string_length(reference) / TK_SCHEMA_BYTES_PER_STEP));
        TK_TRY(resolve(reader, json_string_value(reference), &target));
        TK_TRY(add(reader, facets, target, depth + 1));
    }
    for (size_t i = 0; i < json_array_size(parts); i++)
        TK_TRY(add(reader, facets, json_array_get(parts, i), depth + 1));
    return TK_OK;
}

tk_status tk_facets_add(const tk_schema_reader *reader, tk_facets *facets, const json_t *schema)
{
    return add(reader, facets, schema, 0);
}

/* Where patternProperties is not enforced, any name may be one that it allows. */
static bool has_name_patterns(const tk_facets *facets, size_t index)
{
    return tk_facet_get(facets, index, "patternProperties") != NULL;
}

tk_status tk_facets_add_property(const tk_schema_reader *reader, tk_facets *facets, const tk_facets *of,
                                 const char *name)
{
    for (size_t i = 0; i < of->count; i++) {
        const json_t *schema = name ? json_object_get(tk_facet_get(of, i, "properties"), name) : NULL;
        if (!schema && !has_name_patterns(of, i)) schema = tk_facet_get(of, i, "additionalProperties");
        TK_TRY(tk_facets_add(reader, facets, schema));
    }
    return TK_OK;
}

tk_status tk_facets_add_item(const tk_schema_reader *reader, tk_facets *facets, const tk_facets *of, size_t index)
{
    for (size_t i = 0; i < of->count; i++) {
        const json_t *first = tk_facet_get(of, i, "prefixItems"), *rest = tk_facet_get(of, i, "items");
        if (json_is_array(rest)) { /* as drafts before 2020 spell it */
            first = rest;
            rest = tk_facet_get(of, i, "additionalItems");
        }
        TK_TRY(tk_facets_add(reader, facets, index < json_array_size(first) ? json_array_get(first, index) : rest));
    }
    return TK_OK;
}

const json_t *tk_facets_open_choice(tk_facets *facets, uint32_t **taken)
{
    for (tk_facet *facet = facets->items; facet < facets->items + facets->count; facet++) {
        const json_t *any_of = facet->any_of ? NULL : get(facet->schema, "anyOf");
        const json_t *one_of = facet->one_of ? NULL : get(facet->schema, "oneOf");
        *taken = any_of ? &facet->any_of : &facet->one_of;
        if (any_of || one_of) return any_of ? any_of : one_of;
    }
    return NULL;
}

unsigned tk_facets_types(const tk_facets *facets)
{
    unsigned types = facets->impossible ? 0 : TK_JSON_ANY;
    for (size_t i = 0; i < facets->count; i++) {
        if (tk_facet_get(facets, i, "type")) types &= types_named(tk_facet_get(facets, i, "type"));
    }
    return types;
}

unsigned tk_facets_written_types(const tk_facets *facets)
{
    const unsigned types = tk_facets_types(facets);
    unsigned implied = 0;
    for (size_t i = 0; types == TK_JSON_ANY && i < TK_COUNT(KEYWORDS); i++) {
        if (KEYWORDS[i].implied_types && tk_facets_find(facets, KEYWORDS[i].name)) implied |= KEYWORDS[i].implied_types;
    }
    return implied ? implied : types;
}

bool tk_facets_write_unlisted(const tk_schema_reader *reader, const tk_facets *facets)
{
    bool has_list = false;
    for (size_t i = 0; i < facets->count; i++) {
        const json_t *others = tk_facet_get(facets, i, "additionalProperties");
        if (has_name_patterns(facets, i) || (others && !json_is_false(others))) return true;
        const json_t *listed = tk_facet_get(facets, i, "properties");
        has_list |= json_object_size(listed) > 0 || (listed && facets->items[0].schema == reader->arguments);
    }
    return !has_list;
}

size_t tk_facets_count_values(const tk_facets *facets)
{
    if (tk_facets_find(facets, "const")) return 1;
    const json_t *values = tk_facets_find(facets, "enum");
    return values ? json_array_size(values) : SIZE_MAX;
}

const json_t *tk_facets_value(const tk_facets *facets, size_t index)
{
    const json_t *only = tk_facets_find(facets, "const");
    return only ? only : json_array_get(tk_facets_find(facets, "enum"), index);
}

static unsigned type_of(const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value) == floor(json_number_value(value)) ? TK_JSON_INTEGER : TK_JSON_FRACTION;
    if (json_is_string(value)) return TK_JSON_STRING;
    if (json_is_array(value)) return TK_JSON_ARRAY;
    if (json_is_object(value)) return TK_JSON_OBJECT;
    return json_is_null(value) ? TK_JSON_NULL : TK_JSON_BOOLEAN;
}

/* Unlike json_equal(), it takes 1 and 1.0 for the same. */
static bool same_value(const json_t *a, const json_t *b, size_t *work)
{
    *work += 1 + TK_MIN(json_string_length(a), json_string_length(b)) / TK_SCHEMA_BYTES_PER_STEP;
    if (json_is_number(a) && json_is_number(b)) return tk_schema_number(a) == tk_schema_number(b);
    if (!b || json_typeof(a) != json_typeof(b)) return false;
    if (!json_is_array(a) && !json_is_object(a)) return json_equal(a, b);
    if (json_array_size(a) != json_array_size(b) || json_object_size(a) != json_object_size(b)) return false;
    const char *key;
    size_t index, key_bytes;
    json_t *item;
    json_array_foreach (a, index, item)
        if (!same_value(item, json_array_get(b, index), work)) return false;
    json_object_keylen_foreach ((json_t *)a, key, key_bytes, item) {
        *work += key_bytes / TK_SCHEMA_BYTES_PER_STEP;
        if (!same_value(item, json_object_getn(b, key, key_bytes), work)) return false;
    }
    return true;
}

bool tk_facets_allow_value(const tk_schema_reader *reader, const tk_facets *facets, const tk_facets *source,
                           size_t index)
{
    const json_t *value = tk_facets_value(source, index);
    const json_t *own = tk_facets_find(source, "const") ? NULL : tk_facets_find(source, "enum"); /* needs no search */
    bool listed = tk_facets_types(facets) & type_of(value);
    *reader->work += facets->count;
    for (size_t i = 0; i < facets->count && listed; i++) {
        const json_t *only = tk_facet_get(facets, i, "const"), *values = tk_facet_get(facets, i, "enum");
        bool found = !values || values == own;
        for (size_t j = 0; !found && j < json_array_size(values); j++)
            found = same_value(value, json_array_get(values, j), reader->work);
        listed = found && (!only || same_value(value, only, reader->work));
    }
    return listed;
}
