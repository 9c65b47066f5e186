/* Free text is a small automaton that watches for a marker, so one mask covers a token that straddles the marker. */
#include "chat/tools/reply_grammar.h"

#include <string.h>

#include "base/memory.h"
#include "file/json_value.h"
#include "text/schema/json_text.h"
#include "text/schema/schema.h"

/* Where each byte leads. */
typedef struct {
    tk_node_id to[256];
} byte_table;

typedef struct {
    tk_grammar *grammar;
    tk_json_text text;
    const tk_demands *demands;
    tk_call_format format;
    bool is_native;        /* the model was trained on the format */
    tk_node_id *arguments; /* a rule for each tool that may be called */
} builder;

static void add_table(tk_grammar *grammar, tk_node_id choice, const byte_table *table, bool may_end)
{
    for (int low = 0, high; low < 256; low = high + 1) {
        for (high = low; high < 255 && table->to[high + 1] == table->to[low];) high++;
        tk_grammar_add_way(grammar, choice, tk_grammar_byte(grammar, (uint8_t)low, (uint8_t)high, table->to[low]));
    }
    if (may_end) tk_grammar_add_way(grammar, choice, TK_NODE_RETURN);
}

typedef struct {
    const char *text; /* NULL ends a list */
    tk_node_id next;
} trigger;

/* Any bytes up to the first of the triggers, and then what follows that. They share their first byte and no second.
 * Leaves in `start` where the first byte leads. */
static tk_node_id text_until(tk_grammar *grammar, const trigger *triggers, bool may_end, byte_table *start)
{
    const tk_node_id none_matched = tk_grammar_choice(grammar), one_matched = tk_grammar_choice(grammar);
    for (int byte = 0; byte < 256; byte++) start->to[byte] = byte == triggers->text[0] ? one_matched : none_matched;
    add_table(grammar, none_matched, start, may_end);
    byte_table second = *start;
    for (; triggers->text; triggers++) {
        tk_node_id next = triggers->next;
        for (size_t n_matched = strlen(triggers->text) - 1; n_matched > 1; n_matched--) {
            byte_table table = *start;
            table.to[(uint8_t)triggers->text[n_matched]] = next;
            next = tk_grammar_choice(grammar);
            add_table(grammar, next, &table, may_end);
        }
        second.to[(uint8_t)triggers->text[1]] = next;
    }
    add_table(grammar, one_matched, &second, may_end);
    return none_matched;
}

static tk_node_id any_text(tk_grammar *grammar)
{
    const tk_node_id loop = tk_grammar_choice(grammar);
    tk_grammar_add_way(grammar, loop, tk_grammar_byte(grammar, 0, 255, loop));
    tk_grammar_add_way(grammar, loop, TK_NODE_RETURN);
    return loop;
}

/* Free text in which whitespace changes nothing, and other bytes go by the table. */
static tk_node_id past_space(tk_grammar *grammar, byte_table table)
{
    const tk_node_id choice = tk_grammar_choice(grammar);
    for (const char *space = TK_SPACES; *space; space++) table.to[(uint8_t)*space] = choice;
    add_table(grammar, choice, &table, true);
    return choice;
}

/* Goes to `next` if the text, whitespace aside, goes on with `start`; and by `otherwise` once it does not. */
static tk_node_id watch_for(tk_grammar *grammar, const char *start, tk_node_id next, const byte_table *otherwise)
{
    for (size_t i = strlen(start); i-- > 0;) {
        byte_table table = *otherwise;
        table.to[(uint8_t)start[i]] = next;
        next = past_space(grammar, table);
    }
    return next;
}

static tk_node_id spaced(builder *self, const char *text, tk_node_id next)
{
    return tk_json_text_space(&self->text, tk_grammar_text(self->grammar, text, next));
}

static tk_node_id key(builder *self, const char *quoted_name, tk_node_id next)
{
    return tk_grammar_text(self->grammar, quoted_name, tk_json_text_colon(&self->text, next));
}

static tk_node_id mistral_id(tk_grammar *grammar, tk_node_id next)
{
    for (int i = 0; i < TK_MISTRAL_ID_LENGTH; i++) {
        tk_node_id symbol = tk_grammar_byte(grammar, '0', '9', next);
        symbol = tk_grammar_either(grammar, symbol, tk_grammar_byte(grammar, 'a', 'z', next));
        next = tk_grammar_either(grammar, symbol, tk_grammar_byte(grammar, 'A', 'Z', next));
    }
    return next;
}

/* What stands between a tool's name and its arguments, as a rule. */
static tk_node_id name_to_arguments(builder *self)
{
    tk_grammar *grammar = self->grammar;
    if (self->format == TK_CALLS_XML) return tk_grammar_text(grammar, ">\n", TK_NODE_RETURN);
    if (self->format == TK_CALLS_MISTRAL_ARGS) {
        const tk_node_id marker = tk_grammar_text(grammar, TK_MISTRAL_ARGUMENTS, TK_NODE_RETURN);
        return tk_grammar_either(grammar, marker, tk_grammar_text(grammar, TK_MISTRAL_ID, mistral_id(grammar, marker)));
    }
    const char *name = self->format == TK_CALLS_LLAMA3 ? "\"parameters\"" : "\"arguments\"";
    return tk_grammar_text(grammar, "\"", tk_json_text_comma(&self->text, key(self, name, TK_NODE_RETURN)));
}

/* From the first letter of a tool's name to the end of its arguments. */
static tk_node_id name_and_arguments(builder *self, tk_node_id next)
{
    tk_grammar *grammar = self->grammar;
    const tk_node_id between = name_to_arguments(self);
    tk_node_id any = TK_NODE_FAIL;
    const tk_node_id *arguments = self->arguments;
    const char *name;
    json_t *function;
    json_object_foreach (self->demands->callable, name, function) {
        const tk_node_id rest = tk_grammar_call(grammar, between, tk_grammar_call(grammar, *arguments++, next));
        any = tk_grammar_either(grammar, any, tk_grammar_text(grammar, name, rest));
    }
    return any;
}

/* A call's object, from the value of "name" on. */
static tk_node_id object_from_name(builder *self, tk_node_id next)
{
    tk_grammar *grammar = self->grammar;
    tk_node_id end = spaced(self, "}", next);
    if (self->format == TK_CALLS_MISTRAL) {
        const tk_node_id id = tk_grammar_text(grammar, "\"", mistral_id(grammar, tk_grammar_text(grammar, "\"", end)));
        end = tk_grammar_either(grammar, end, tk_json_text_comma(&self->text, key(self, "\"id\"", id)));
    }
    return tk_grammar_text(grammar, "\"", name_and_arguments(self, end));
}

static tk_node_id object(builder *self, tk_node_id from_name)
{
    tk_node_id members = key(self, "\"name\"", from_name);
    if (self->format == TK_CALLS_LLAMA3) {
        const tk_node_id kind =
            tk_grammar_text(self->grammar, "\"function\"", tk_json_text_comma(&self->text, members));
        members = tk_grammar_either(self->grammar, members, key(self, "\"type\"", kind));
    }
    return spaced(self, "{", tk_json_text_space(&self->text, members));
}

/* All the calls of a reply, from after the first marker. Llama 3's templates take only one. */
static tk_node_id calls(builder *self, tk_node_id *from_name)
{
    tk_grammar *grammar = self->grammar;
    const char *marker = tk_call_marker(self->format);
    const tk_node_id call = tk_grammar_choice(grammar), again = self->demands->single_call ? TK_NODE_FAIL : call;
    tk_node_id after = TK_NODE_RETURN;
    if (self->format == TK_CALLS_MISTRAL) {
        after = spaced(self, "]", after);
        after = tk_grammar_either(grammar, after, tk_grammar_text(grammar, ",", again));
    } else if (self->format != TK_CALLS_LLAMA3) {
        after = tk_grammar_either(grammar, after, tk_grammar_text(grammar, marker, again));
        /* An untrained model writes a newline out of habit, and after one would rather call again than end. */
        if (self->is_native && !self->demands->single_call) after = tk_json_text_space(&self->text, after);
        if (tk_calls_have_tags(self->format)) after = spaced(self, TK_HERMES_CLOSE, after);
    }
    if (self->format == TK_CALLS_MISTRAL_ARGS) {
        tk_grammar_add_way(grammar, call, name_and_arguments(self, after));
    } else if (self->format == TK_CALLS_XML) {
        *from_name = name_and_arguments(self, tk_grammar_text(grammar, TK_FUNCTION_CLOSE, after));
        tk_grammar_add_way(grammar, call, spaced(self, TK_FUNCTION_OPEN, *from_name));
    } else {
        *from_name = object_from_name(self, after);
        tk_grammar_add_way(grammar, call, object(self, *from_name));
    }
    return self->format == TK_CALLS_MISTRAL ? spaced(self, "[", call) : call;
}

/* Free text that may turn into calls. With no tool to call, the text cannot start one. */
static tk_node_id text_or_calls(builder *self, tk_node_id after_marker, tk_node_id from_name)
{
    tk_grammar *grammar = self->grammar;
    byte_table free_text;
    const trigger starts[] = {
        {tk_call_marker(self->format), after_marker}, {tk_call_unmarked_start(self->format), from_name}, {0}};
    const tk_node_id text = text_until(grammar, starts, true, &free_text);
    if (self->format != TK_CALLS_LLAMA3) return text;
    const tk_node_id name = tk_json_text_space(&self->text, from_name);
    const size_t shared = strlen("{\"");
    byte_table fork = free_text;
    for (int i = 0; i < 2; i++) {
        const char *rest = (i ? TK_LLAMA3_LONG_START : TK_LLAMA3_SHORT_START) + shared;
        fork.to[(uint8_t)*rest] = watch_for(grammar, rest + 1, name, &free_text);
    }
    return watch_for(grammar, "{\"", past_space(grammar, fork), &free_text);
}

/* Leaves in `calls_rule` what follows a call's marker, if there are tools. */
static tk_node_id answer(builder *self, tk_node_id json, tk_node_id *calls_rule)
{
    const tk_demands *demands = self->demands;
    if (!demands->has_tools && !demands->schema) return any_text(self->grammar);
    tk_node_id from_name = TK_NODE_FAIL;
    const tk_node_id after_marker = *calls_rule = calls(self, &from_name);
    if (!demands->must_call && !demands->schema) return text_or_calls(self, after_marker, from_name);
    tk_node_id any = spaced(self, tk_call_marker(self->format), after_marker);
    if (self->format == TK_CALLS_LLAMA3) any = tk_grammar_either(self->grammar, any, after_marker);
    if (demands->must_call) return any;
    return tk_grammar_either(self->grammar, any, tk_json_text_space(&self->text, json));
}

static tk_status compile_schemas(builder *self, tk_node_id *json, tk_error *err)
{
    if (self->demands->schema) {
        const tk_status status =
            tk_schema_compile(self->grammar, self->demands->schema, (tk_schema_options){.strict = true}, json, err);
        if (status != TK_OK) return tk_fail_within(err, status, "%s", self->demands->schema_field);
    }
    tk_node_id *arguments = self->arguments;
    const char *name;
    json_t *function;
    json_object_foreach (self->demands->callable, name, function) {
        const tk_schema_options options = {.strict = json_is_true(json_object_get(function, "strict")),
                                           .is_arguments = true,
                                           .form = self->format == TK_CALLS_XML ? TK_SCHEMA_TAGS : TK_SCHEMA_JSON};
        const json_t *parameters = json_object_get(function, "parameters");
        json_t *none = json_pack("{s{}}", "properties");
        const tk_status status = none ? tk_schema_compile(self->grammar, tk_value_given(parameters) ? parameters : none,
                                                          options, arguments++, err)
                                      : tk_fail_memory(err, "compiling a schema");
        json_decref(none);
        if (status != TK_OK) return tk_fail_within(err, status, "tools: the parameters of \"%s\"", name);
    }
    return TK_OK;
}

const char *tk_call_in_reasoning(const tk_dialect *dialect, const tk_demands *demands)
{
    if (dialect->format != TK_CALLS_XML || json_object_size(demands->callable) == 0) return NULL;
    const char *marker = tk_call_marker(dialect->format);
    return marker[0] == dialect->think.close[0] ? marker : NULL; /* as text_until() needs */
}

tk_status tk_reply_grammar_build(const tk_dialect *dialect, const tk_demands *demands, tk_reply_grammar *out,
                                 tk_error *err)
{
    tk_grammar *grammar = &out->grammar;
    const tk_think_tags think = dialect->think;
    tk_grammar_init(grammar);
    builder self = {grammar,
                    {.grammar = grammar},
                    demands,
                    dialect->format,
                    dialect->habits.knows_tools,
                    tk_calloc(json_object_size(demands->callable), sizeof(tk_node_id))};
    tk_node_id json = TK_NODE_FAIL;
    tk_status status = self.arguments && grammar->status == TK_OK ? compile_schemas(&self, &json, err)
                                                                  : tk_fail_memory(err, "building a grammar");
    if (status == TK_OK) {
        byte_table unused;
        tk_node_id after_marker = TK_NODE_FAIL;
        out->answer = answer(&self, json, &after_marker);
        const trigger ends[] = {
            {think.close, out->answer}, {tk_call_in_reasoning(dialect, demands), after_marker}, {0}};
        out->reasoning = text_until(grammar, ends, !demands->must_call && !demands->schema, &unused);
        out->either = tk_grammar_either(grammar, out->answer, spaced(&self, think.open, out->reasoning));
        status = tk_grammar_seal(grammar, err);
    }
    tk_json_text_free(&self.text);
    tk_free(self.arguments);
    return status;
}
