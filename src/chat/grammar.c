/* Joins free text, the request's schemas and the dialect's calls. */
#include "chat/grammar.h"

#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "chat/calls/free_text.h"
#include "file/json_value.h"

static tk_status compile_tools(tk_call_grammar *self, const tk_dialect_rules *rules, tk_error *err)
{
    const char *name;
    json_t *function;
    json_object_foreach (self->demands->callable, name, function) {
        tk_grammar_tool *tool = &self->tools[self->n_tools++];
        tool->name = name;
        const tk_schema_options options = {
            .strict = json_is_true(json_object_get(function, "strict")), .is_arguments = true, .form = rules->form};
        const json_t *parameters = json_object_get(function, "parameters");
        json_t *none = json_pack("{s{}}", "properties");
        const tk_status status = none ? tk_schema_compile(self->grammar, tk_value_given(parameters) ? parameters : none,
                                                          options, &tool->arguments, err)
                                      : tk_fail_memory(err, "compiling a schema");
        json_decref(none);
        if (status != TK_OK) return tk_fail_within(err, status, "tools: the parameters of \"%s\"", name);
    }
    return TK_OK;
}

static tk_node_id answer(tk_call_grammar *self, const tk_dialect_rules *rules, tk_node_id json)
{
    const tk_demands *demands = self->demands;
    tk_grammar *grammar = self->grammar;
    if (demands->is_completion) return tk_json_text_space(&self->text, json);
    if (rules->answer) return rules->answer(self, json);
    if (!demands->has_tools && !demands->schema) return tk_free_text(self, NULL, 0, true);
    const tk_node_id calls = rules->calls(self);
    if (!demands->must_call && !demands->schema) { /* with no tool to call, the text cannot start a call */
        const tk_trigger starts[] = {{.marker = rules->open, .next = calls},
                                     {.marker = rules->unmarked_start},
                                     {.marker = rules->reply_starts[0], .only_first = true},
                                     {.marker = rules->reply_starts[1], .only_first = true}};
        return tk_free_text(self, starts, TK_COUNT(starts), true);
    }
    tk_node_id any = tk_call_grammar_spaced(self, rules->open, calls);
    if (rules->reply_starts[0]) any = tk_grammar_either(grammar, any, calls);
    return demands->must_call ? any : tk_grammar_either(grammar, any, tk_json_text_space(&self->text, json));
}

static tk_status build(tk_call_grammar *self, const tk_dialect *dialect, tk_reply_grammar *out, tk_error *err)
{
    const tk_demands *demands = self->demands;
    const tk_think_tags *think = dialect->think;
    tk_grammar *grammar = self->grammar;
    tk_node_id json = TK_NODE_FAIL;
    if (demands->schema) {
        const tk_status status =
            tk_schema_compile(grammar, demands->schema, (tk_schema_options){.strict = true}, &json, err);
        if (status != TK_OK) return tk_fail_within(err, status, "%s", demands->schema_field);
    }
    TK_TRY(compile_tools(self, dialect->rules, err));
    out->answer = answer(self, dialect->rules, json);
    const char *sequel = think->sequel + strspn(think->sequel, TK_SPACES);
    const tk_trigger ends[] = {{.marker = think->close, .next = tk_grammar_text(grammar, sequel, out->answer)},
                               {.marker = dialect->rules->reasoning_end}};
    out->reasoning = tk_free_text(self, ends, TK_COUNT(ends), !demands->must_call && !demands->schema);
    out->either = tk_grammar_either(grammar, out->answer, tk_call_grammar_spaced(self, think->open, out->reasoning));
    return tk_grammar_seal(grammar, err);
}

tk_status tk_reply_grammar_build(const tk_dialect *dialect, const tk_demands *demands, tk_reply_grammar *out,
                                 tk_error *err)
{
    tk_grammar *grammar = &out->grammar;
    tk_grammar_init(grammar);
    tk_call_grammar self = {.grammar = grammar,
                            .text = {.grammar = grammar},
                            .demands = demands,
                            .is_native = !dialect->with_tools.describes_calls,
                            .tools = tk_calloc(json_object_size(demands->callable), sizeof(tk_grammar_tool))};
    const tk_status status = self.tools && grammar->status == TK_OK ? build(&self, dialect, out, err)
                                                                    : tk_fail_memory(err, "building a grammar");
    tk_json_text_free(&self.text);
    tk_free(self.tools);
    return status;
}
