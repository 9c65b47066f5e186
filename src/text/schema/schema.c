/* One rule for each distinct list of facets and place. Rules are built from a queue, so neither recursion in a schema
 * nor its depth becomes recursion here. */
#include "text/schema/schema.h"

#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "text/schema/notation.h"
#include "text/schema/one_of.h"
#include "text/schema/regex.h"
#include "text/schema/scalars.h"

enum { MAX_RULES = 50000, MAX_PROPERTIES = 5000, MAX_UNORDERED_PROPERTIES = 64 /* the bits of a counter */ };

/* Where a value stands, which decides how it is written. */
typedef enum { IN_JSON, AS_TAGS, IN_TAG, AS_KEYWORDS } place;

/* What a rule is for. Only the facets in use are part of its key. */
typedef struct {
    size_t place;
    tk_facet facets[TK_MAX_FACETS];
} subject;

typedef struct {
    tk_schema_reader reader;
    tk_json_text text;
    tk_grammar *grammar;
    bool any_order;
    tk_schema_form form;
    tk_intern subjects;
    tk_node_id *rules;
    size_t rules_capacity;
    json_t *name_schemas; /* by pattern: those made up for the names in dictionaries */
} compiler;

typedef struct {
    const char *name;
    bool required;
    tk_node_id value;
} property;

typedef struct {
    property *items;
    size_t count, capacity;
    tk_intern names;
    bool tagged;
    bool keywords;                      /* a=1, between round brackets */
    bool bare_keys;                     /* true of keywords too */
    tk_node_id other_name, other_value; /* the rules for a property that is not listed, or TK_NODE_FAIL */
} property_list;

static tk_status rule_for(compiler *self, const tk_facets *facets, place where, tk_node_id *rule)
{
    *rule = TK_NODE_FAIL;
    if (facets->impossible) return TK_OK;
    subject key = {.place = where};
    memcpy(key.facets, facets->items, facets->count * sizeof(tk_facet));
    const size_t key_bytes = offsetof(subject, facets) + facets->count * sizeof(tk_facet);
    const int32_t count = self->subjects.count;
    const bool has_room = tk_reserve(&self->rules, &self->rules_capacity, (size_t)count + 1, sizeof *self->rules);
    const int32_t id = has_room ? tk_intern_add(&self->subjects, &key, key_bytes) : -1;
    if (id < 0) return tk_fail_memory(self->reader.err, "compiling a schema");
    if (id == MAX_RULES) return tk_fail(self->reader.err, TK_LIMIT, "too large: the limit is %d subschemas", MAX_RULES);
    if (id == count) self->rules[id] = tk_grammar_choice(self->grammar);
    *rule = self->rules[id];
    return TK_OK;
}

static tk_status rule_for_property(compiler *self, const tk_facets *of, const char *name, bool tagged, tk_node_id *rule)
{
    tk_facets facets = {0};
    TK_TRY(tk_facets_add_property(&self->reader, &facets, of, name));
    return rule_for(self, &facets, tagged ? IN_TAG : IN_JSON, rule);
}

static tk_status rule_for_item(compiler *self, const tk_facets *of, size_t index, tk_node_id *rule)
{
    tk_facets facets = {0};
    TK_TRY(tk_facets_add_item(&self->reader, &facets, of, index));
    return rule_for(self, &facets, IN_JSON, rule);
}

static tk_status list_property(compiler *self, const tk_facets *facets, property_list *list, const char *name,
                               size_t name_bytes, bool required)
{
    if (!name || strlen(name) != name_bytes) {
        if (!self->reader.strict) return tk_schema_spend(&self->reader, 1 + name_bytes);
        return tk_fail(self->reader.err, TK_INVALID,
                       "\"properties\" and \"required\" take strings without NUL as names");
    }
    const bool has_room = tk_reserve(&list->items, &list->capacity, list->count + 1, sizeof *list->items);
    const int32_t id = has_room ? tk_intern_add(&list->names, name, name_bytes) : -1;
    if (id < 0) return tk_fail_memory(self->reader.err, "compiling a schema");
    if (id == MAX_PROPERTIES)
        return tk_fail(self->reader.err, TK_LIMIT, "an object has more than %d \"properties\"", MAX_PROPERTIES);
    if ((size_t)id == list->count) {
        list->items[list->count++] = (property){.name = name};
        TK_TRY(rule_for_property(self, facets, name, list->tagged, &list->items[id].value));
    }
    list->items[id].required |= required;
    return tk_schema_spend(&self->reader, 1 + name_bytes);
}

static tk_status keep_writable_names(compiler *self, const property_list *list, tk_automaton *names)
{
    const char *pattern = list->tagged ? "^[^\\n>]+$" : TK_BARE_KEY_PATTERN;
    tk_automaton writable;
    tk_automaton_init(&writable);
    const tk_status status = tk_regex_compile(pattern, strlen(pattern), &writable, self->reader.err);
    if (status == TK_OK) tk_automaton_intersect(names, &writable);
    tk_automaton_free(&writable);
    return status;
}

static tk_status list_others(compiler *self, const tk_facets *facets, property_list *list)
{
    TK_TRY(rule_for_property(self, facets, NULL, list->tagged, &list->other_value));
    if (list->other_value == TK_NODE_FAIL) return TK_OK;
    const bool is_bare = list->tagged || list->bare_keys;
    if (list->count == 0 && !is_bare) {
        list->other_name = tk_json_text_string(&self->text, 0, UINT64_MAX, TK_NODE_RETURN);
        return TK_OK;
    }
    const char **listed = tk_calloc(list->count, sizeof *listed);
    if (!listed) return tk_fail_memory(self->reader.err, "compiling a schema");
    for (size_t i = 0; i < list->count; i++) listed[i] = list->items[i].name;
    tk_automaton names;
    tk_automaton_init(&names);
    tk_automaton_all_but(&names, listed, list->count);
    tk_status status = is_bare ? keep_writable_names(self, list, &names) : TK_OK;
    if (status == TK_OK) status = tk_automaton_check(&names, self->reader.err);
    if (status == TK_OK)
        list->other_name = is_bare ? tk_json_text_bare(&self->text, &names, UINT64_MAX)
                                   : tk_json_text_automaton(&self->text, &names, UINT64_MAX, "\"");
    tk_automaton_free(&names);
    tk_free(listed);
    return status;
}

static tk_status list_properties(compiler *self, const tk_facets *facets, property_list *list)
{
    for (size_t i = 0; i < facets->count; i++) {
        const char *name;
        size_t size;
        json_t *schema;
        json_object_keylen_foreach ((json_t *)tk_facet_get(facets, i, "properties"), name, size, schema)
            TK_TRY(list_property(self, facets, list, name, size, false));
    }
    for (size_t i = 0; i < facets->count; i++) {
        size_t index;
        json_t *name;
        json_array_foreach (tk_facet_get(facets, i, "required"), index, name)
            TK_TRY(list_property(self, facets, list, json_string_value(name), json_string_length(name), true));
    }
    return tk_facets_write_unlisted(&self->reader, facets) ? list_others(self, facets, list) : TK_OK;
}

/* From the name of a property, which is NULL for one that is not listed, to the end of its value. */
static tk_node_id tag_and_value(compiler *self, const property_list *list, const property *listed, tk_node_id next)
{
    tk_grammar *grammar = self->grammar;
    next = tk_grammar_text(grammar, ">", tk_grammar_call(grammar, listed ? listed->value : list->other_value, next));
    if (!listed) return tk_grammar_call(grammar, list->other_name, next);
    return strchr(listed->name, '\n') ? TK_NODE_FAIL : tk_grammar_text(grammar, listed->name, next);
}

static tk_node_id member(compiler *self, const property_list *list, const property *listed, tk_node_id next)
{
    tk_grammar *grammar = self->grammar;
    if (list->tagged) {
        next = tk_grammar_text(grammar, TK_PARAMETER_CLOSE "\n", next);
        return tk_grammar_text(grammar, TK_PARAMETER_OPEN, tag_and_value(self, list, listed, next));
    }
    next = tk_grammar_call(grammar, listed ? listed->value : list->other_value, next);
    next = list->keywords ? tk_grammar_text(grammar, "=", next) : tk_json_text_colon(&self->text, next);
    if (!listed) return tk_grammar_call(grammar, list->other_name, next);
    if (list->bare_keys) return tk_notation_key(&self->text, listed->name, self->form, next);
    json_t *name = json_string(listed->name);
    next = name && self->form == TK_SCHEMA_PYTHON ? tk_notation_literal(&self->text, name, self->form, next)
                                                  : tk_json_text_literal(&self->text, name, next);
    json_decref(name);
    return next;
}

static tk_node_id comma(compiler *self, const property_list *list, tk_node_id next)
{
    return list->tagged ? next : tk_json_text_comma(&self->text, next);
}

static tk_node_id space(compiler *self, const property_list *list, tk_node_id next)
{
    return list->tagged ? next : tk_json_text_space(&self->text, next);
}

/* Lets any number of unlisted members come at `rest`, the choice after a member. Gives the way into the first. */
static tk_node_id add_other_members(compiler *self, const property_list *list, tk_node_id rest)
{
    const tk_node_id other = member(self, list, NULL, rest);
    tk_grammar_add_way(self->grammar, rest, comma(self, list, other));
    return other;
}

/* Two chains run through the properties: `first` while none is written, and `rest`, which needs commas. */
static tk_node_id members_in_order(compiler *self, const property_list *list, tk_node_id end)
{
    tk_grammar *grammar = self->grammar;
    tk_node_id rest = tk_grammar_choice(grammar);
    tk_grammar_add_way(grammar, rest, space(self, list, end));
    tk_node_id first = tk_grammar_either(grammar, end, add_other_members(self, list, rest));
    for (size_t i = list->count; i-- > 0;) {
        const tk_node_id written = member(self, list, &list->items[i], rest);
        if (list->items[i].required) first = rest = TK_NODE_FAIL;
        first = tk_grammar_either(grammar, first, written);
        rest = tk_grammar_either(grammar, rest, comma(self, list, written));
    }
    return first;
}

/* The counter holds a bit for each property that is written. */
static tk_node_id members_in_any_order(compiler *self, const property_list *list, tk_node_id end)
{
    tk_grammar *grammar = self->grammar;
    const tk_node_id rest = tk_grammar_choice(grammar);
    tk_node_id first = add_other_members(self, list, rest), closing = space(self, list, end);
    uint64_t required = 0;
    for (size_t i = 0; i < list->count; i++) {
        const uint64_t bit = (uint64_t)1 << i;
        const tk_node_id written = member(self, list, &list->items[i], rest);
        const tk_node_id later = comma(self, list, written);
        first = tk_grammar_either(grammar, first, tk_grammar_counter(grammar, TK_STEP_CLAIM, bit, written));
        tk_grammar_add_way(grammar, rest, tk_grammar_counter(grammar, TK_STEP_CLAIM, bit, later));
        if (!list->items[i].required) continue;
        required |= bit;
        closing = tk_grammar_needs(grammar, written == TK_NODE_FAIL ? written : list->items[i].value, closing);
    }
    tk_grammar_add_way(grammar, rest, tk_grammar_counter(grammar, TK_STEP_HOLDS, required, closing));
    return required ? first : tk_grammar_either(grammar, first, end);
}

static tk_node_id any_one_tag(compiler *self, const property_list *list)
{
    tk_node_id any = tk_grammar_either(self->grammar, TK_NODE_RETURN, tag_and_value(self, list, NULL, TK_NODE_RETURN));
    for (size_t i = 0; i < list->count; i++)
        any = tk_grammar_either(self->grammar, any, tag_and_value(self, list, &list->items[i], TK_NODE_RETURN));
    return any;
}

/* Adds "a string, in which the pattern is found" to the facets of a name. */
static tk_status add_name_schema(compiler *self, tk_facets *name, const char *pattern)
{
    if (!self->name_schemas) self->name_schemas = json_object();
    json_t *schema = json_object_get(self->name_schemas, pattern);
    if (!schema) {
        schema = json_pack("{ss ss*}", "type", "string", "pattern", *pattern ? pattern : NULL);
        if (json_object_set_new(self->name_schemas, pattern, schema) != 0)
            return tk_fail_memory(self->reader.err, "compiling a schema");
    }
    return tk_facets_add(&self->reader, name, schema);
}

/* Gives the rules for a dictionary's names and values. Under patternProperties, only names that match are written. */
static tk_status list_entries(compiler *self, const tk_facets *facets, property_list *list)
{
    tk_facets name = {0}, value = {0};
    TK_TRY(add_name_schema(self, &name, ""));
    TK_TRY(tk_facets_add_property(&self->reader, &value, facets, NULL));
    for (size_t i = 0; i < facets->count; i++) {
        TK_TRY(tk_facets_add(&self->reader, &name, tk_facet_get(facets, i, "propertyNames")));
        const char *pattern;
        json_t *schema;
        json_object_foreach ((json_t *)tk_facet_get(facets, i, "patternProperties"), pattern, schema) {
            TK_TRY(add_name_schema(self, &name, pattern));
            TK_TRY(tk_facets_add(&self->reader, &value, schema));
        }
    }
    TK_TRY(rule_for(self, &name, IN_JSON, &list->other_name));
    return rule_for(self, &value, IN_JSON, &list->other_value);
}

/* The counter counts the entries. A name may repeat, so no more than one entry can be demanded. */
static tk_node_id entries(compiler *self, const property_list *list, uint64_t least, uint64_t most, tk_node_id end)
{
    tk_grammar *grammar = self->grammar;
    const tk_node_id rest = tk_grammar_choice(grammar), entry = member(self, list, NULL, rest);
    tk_grammar_add_way(grammar, rest, space(self, list, end));
    tk_grammar_add_way(grammar, rest, tk_json_text_count(&self->text, 0, most, comma(self, list, entry)));
    const tk_node_id first = most ? tk_json_text_count(&self->text, 0, most, entry) : TK_NODE_FAIL;
    return tk_grammar_either(grammar, first, least ? TK_NODE_FAIL : end);
}

/* The keyword about an object's names or size that the way in which it is written does not enforce, or NULL. */
static const char *unenforced_keyword(const tk_facets *facets, const property_list *list, bool is_dictionary,
                                      uint64_t least, uint64_t most)
{
    size_t n_required = is_dictionary;
    for (size_t i = 0; i < list->count; i++) n_required += list->items[i].required;
    if (least > n_required) return "minProperties";
    if (!is_dictionary && most != UINT64_MAX && (most < list->count || list->other_value != TK_NODE_FAIL))
        return "maxProperties";
    for (size_t i = 0; i < facets->count; i++) {
        if (json_object_size(tk_facet_get(facets, i, "patternProperties")) > is_dictionary) return "patternProperties";
        const json_t *names = tk_facet_get(facets, i, "propertyNames");
        const char *type = json_string_value(json_object_get(names, "type"));
        const bool allows_any = json_object_size(names) == 1 && type && strcmp(type, "string") == 0;
        if (names && !is_dictionary && !allows_any) return "propertyNames";
    }
    return NULL;
}

static tk_status build_members(compiler *self, const tk_facets *facets, property_list *list, tk_node_id end,
                               tk_node_id *out)
{
    uint64_t least, most;
    tk_scalars_counts(facets, "minProperties", "maxProperties", &least, &most);
    const bool is_dictionary =
        list->count == 0 && !list->tagged && !list->bare_keys && tk_facets_write_unlisted(&self->reader, facets);
    const char *keyword = unenforced_keyword(facets, list, is_dictionary, least, most);
    if (keyword && self->reader.strict)
        return tk_fail(self->reader.err, TK_UNSUPPORTED, "the keyword \"%s\" cannot be enforced on this object",
                       keyword);
    if (is_dictionary && !keyword) {
        TK_TRY(list_entries(self, facets, list));
        *out = entries(self, list, least, most, end);
    } else if (self->any_order && list->count <= MAX_UNORDERED_PROPERTIES) {
        *out = members_in_any_order(self, list, end);
    } else {
        *out = members_in_order(self, list, end);
    }
    return TK_OK;
}

static tk_status build_object(compiler *self, const tk_facets *facets, place where, tk_node_id *out)
{
    const bool tagged = where == AS_TAGS, keywords = where == AS_KEYWORDS;
    property_list list = {
        .tagged = tagged, .keywords = keywords, .bare_keys = keywords || self->form == TK_SCHEMA_BARE_KEYS};
    tk_status status = list_properties(self, facets, &list);
    if (status == TK_OK && tagged && self->form == TK_SCHEMA_TYPED_TAG) {
        *out = any_one_tag(self, &list);
    } else if (status == TK_OK) {
        const tk_node_id end = tk_grammar_text(self->grammar, tagged ? "" : keywords ? ")" : "}", TK_NODE_RETURN);
        tk_node_id members = TK_NODE_FAIL;
        status = build_members(self, facets, &list, end, &members);
        *out = tk_grammar_text(self->grammar, tagged ? "" : keywords ? "(" : "{", space(self, &list, members));
    }
    tk_free(list.items);
    tk_intern_free(&list.names);
    return status;
}

/* The items that have a schema of their own, and at least the first, are spelt out. The counter counts the others. */
static tk_status build_array(compiler *self, const tk_facets *facets, tk_node_id *out)
{
    tk_grammar *grammar = self->grammar;
    uint64_t least, most;
    tk_scalars_counts(facets, "minItems", "maxItems", &least, &most);
    *out = TK_NODE_FAIL;
    if (least > most) return TK_OK;
    size_t n_spelt = 1;
    for (size_t i = 0; i < facets->count; i++) {
        n_spelt = TK_MAX(n_spelt, json_array_size(tk_facet_get(facets, i, "prefixItems")));
        n_spelt = TK_MAX(n_spelt, json_array_size(tk_facet_get(facets, i, "items")));
    }
    n_spelt = TK_MIN(n_spelt, most);
    const uint64_t least_more = least - TK_MIN(least, n_spelt), most_more = most == UINT64_MAX ? most : most - n_spelt;

    tk_node_id item;
    TK_TRY(rule_for_item(self, facets, n_spelt, &item));
    const tk_node_id end = tk_grammar_text(grammar, "]", TK_NODE_RETURN),
                     closing = tk_json_text_space(&self->text, end);
    const tk_node_id loop = tk_grammar_choice(grammar);
    const tk_node_id another = tk_json_text_comma(&self->text, tk_grammar_call(grammar, item, loop));
    tk_grammar_add_way(grammar, loop, tk_json_text_count(&self->text, least_more, most_more, another));
    tk_grammar_add_way(grammar, loop, tk_grammar_counter(grammar, TK_STEP_AT_LEAST, least_more, closing));
    tk_node_id next = least_more ? tk_grammar_needs(grammar, item, loop) : loop;
    for (size_t i = n_spelt; i-- > 0;) {
        TK_TRY(rule_for_item(self, facets, i, &item));
        next = tk_grammar_call(grammar, item, next);
        if (i > 0) next = tk_json_text_comma(&self->text, next);
        if (i >= least) next = tk_grammar_either(grammar, next, i > 0 ? closing : end);
    }
    *out = tk_grammar_text(grammar, "[", tk_json_text_space(&self->text, n_spelt ? next : end));
    for (size_t i = 0; i < facets->count; i++) {
        if (!json_is_true(tk_facet_get(facets, i, "uniqueItems"))) continue;
        if (!tk_is_notation(self->form)) /* sets.c can tell items apart only in JSON */
            tk_grammar_mark_set(grammar, *out);
        else if (self->reader.strict)
            return tk_fail(self->reader.err, TK_UNSUPPORTED,
                           "\"uniqueItems\" cannot be enforced in this model's calls");
    }
    return TK_OK;
}

static tk_status build_branches(compiler *self, const tk_facets *facets, place where, tk_node_id rule,
                                bool *has_branches)
{
    tk_facets with_branch = *facets;
    uint32_t *taken;
    const json_t *branches = tk_facets_open_choice(&with_branch, &taken);
    *has_branches = branches != NULL;
    for (size_t i = 0; i < json_array_size(branches); i++) {
        tk_node_id branch;
        with_branch = *facets;
        *taken = (uint32_t)i + 1;
        TK_TRY(tk_facets_add(&self->reader, &with_branch, json_array_get(branches, i)));
        TK_TRY(rule_for(self, &with_branch, where, &branch));
        tk_grammar_add_way(self->grammar, rule, branch);
    }
    return TK_OK;
}

static tk_status build_rule(compiler *self, const tk_facets *facets, place where, tk_node_id rule)
{
    bool has_branches;
    TK_TRY(build_branches(self, facets, where, rule, &has_branches));
    if (has_branches) return TK_OK;
    if (self->reader.strict) TK_TRY(tk_one_of_check(&self->reader, facets));

    tk_node_id ways[7] = {0};
    const bool is_listed = tk_facets_count_values(facets) != SIZE_MAX;
    const unsigned types = is_listed ? 0 : tk_facets_written_types(facets);
    const tk_schema_form form = where == IN_TAG || tk_is_notation(self->form) ? self->form : TK_SCHEMA_JSON;
    if (is_listed && (where == AS_TAGS || where == AS_KEYWORDS))
        return tk_fail(self->reader.err, TK_UNSUPPORTED,
                       "\"enum\" and \"const\" cannot be enforced on all arguments at once");
    if (is_listed) TK_TRY(tk_scalars_listed(&self->reader, &self->text, facets, form, &ways[0]));
    if (types & TK_JSON_NULL) ways[0] = tk_scalars_literal(&self->text, json_null(), form);
    if (types & TK_JSON_BOOLEAN) ways[1] = tk_scalars_literal(&self->text, json_true(), form);
    if (types & TK_JSON_BOOLEAN) ways[2] = tk_scalars_literal(&self->text, json_false(), form);
    if (types & TK_JSON_STRING && form == TK_SCHEMA_JSON)
        TK_TRY(tk_scalars_string(&self->reader, &self->text, facets, &ways[3]));
    if (types & TK_JSON_STRING && form == TK_SCHEMA_TAGS)
        TK_TRY(tk_scalars_tagged_string(&self->reader, &self->text, facets, &ways[3]));
    if (types & TK_JSON_STRING && form == TK_SCHEMA_BARE_KEYS)
        TK_TRY(tk_scalars_raw_string(&self->reader, &self->text, facets, &ways[3]));
    if (types & TK_JSON_STRING && form == TK_SCHEMA_PYTHON)
        TK_TRY(tk_scalars_python_string(&self->reader, &self->text, facets, &ways[3]));
    if (types & TK_JSON_INTEGER) TK_TRY(tk_scalars_number(&self->reader, &self->text, facets, &ways[4]));
    if (types & TK_JSON_ARRAY) TK_TRY(build_array(self, facets, &ways[5]));
    if (types & TK_JSON_OBJECT) TK_TRY(build_object(self, facets, where, &ways[6]));
    for (size_t i = 4; i < TK_COUNT(ways) && where == IN_TAG; i++)
        ways[i] = tk_grammar_text(self->grammar, "\n", ways[i]);
    for (size_t i = 0; i < TK_COUNT(ways); i++) tk_grammar_add_way(self->grammar, rule, ways[i]);
    return TK_OK;
}

static tk_status build_all(compiler *self, tk_node_id *rule)
{
    const json_t *outer = self->reader.arguments;
    tk_facets facets = {0};
    TK_TRY(tk_facets_add(&self->reader, &facets, outer));
    TK_TRY(tk_facets_add(&self->reader, &facets, self->reader.root));
    const bool tagged = self->form == TK_SCHEMA_TAGS || self->form == TK_SCHEMA_TYPED_TAG;
    TK_TRY(rule_for(self, &facets, tagged ? AS_TAGS : self->form == TK_SCHEMA_PYTHON ? AS_KEYWORDS : IN_JSON, rule));
    for (int32_t id = 0; id < self->subjects.count && self->grammar->status == TK_OK; id++) {
        size_t size;
        subject key;
        const void *stored = tk_intern_key(&self->subjects, id, &size);
        memcpy(&key, stored, size);
        facets.count = (size - offsetof(subject, facets)) / sizeof(tk_facet);
        memcpy(facets.items, key.facets, facets.count * sizeof(tk_facet));
        const tk_node_id before = self->grammar->count;
        TK_TRY(build_rule(self, &facets, (place)key.place, self->rules[id]));
        TK_TRY(tk_schema_spend(&self->reader, (size_t)(self->grammar->count - before)));
    }
    TK_TRY(tk_grammar_seal(self->grammar, self->reader.err));
    if (self->grammar->nodes[*rule].live) return TK_OK;
    return tk_fail(self->reader.err, TK_INVALID, "no %s satisfies the schema", outer ? "object" : "value");
}

static tk_status compile(tk_grammar *grammar, const json_t *schema, tk_schema_options options, size_t *work,
                         tk_node_id *rule, tk_error *err)
{
    json_t *outer = options.is_arguments ? json_pack("{ss}", "type", "object") : NULL;
    if (options.is_arguments && !outer) return tk_fail_memory(err, "compiling a schema");
    compiler self = {.reader = {schema, options.strict, work, err, outer},
                     .text = {.grammar = grammar},
                     .grammar = grammar,
                     .any_order = options.is_arguments,
                     .form = options.form};
    const tk_status status = build_all(&self, rule);
    json_decref(outer);
    tk_json_text_free(&self.text);
    tk_intern_free(&self.subjects);
    tk_free(self.rules);
    json_decref(self.name_schemas);
    return status;
}

tk_status tk_schema_compile(tk_grammar *grammar, const json_t *schema, tk_schema_options options, tk_node_id *rule,
                            tk_error *err)
{
    const tk_node_id count = grammar->count;
    const tk_status status = compile(grammar, schema, options, &grammar->work, rule, err);
    if (status == TK_OK || status == TK_NO_MEMORY || options.strict) return status;
    size_t work = 0; /* the grammar's allowance may be spent, and this takes little */
    tk_grammar_rewind(grammar, count);
    return compile(grammar, NULL, options, &work, rule, err);
}
