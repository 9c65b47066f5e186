/* Puts a turn together from the parts in tools/. */
#include "chat/turn.h"

#include <string.h>

#include "chat/tools/dialect.h"
#include "chat/tools/parser.h"
#include "chat/tools/prefill.h"
#include "chat/tools/reply_grammar.h"
#include "file/json_value.h"

/* Thinking is on unless the request says otherwise, as in llama-server. */
static tk_status gather_variables(const tk_turn_request *request, json_t **out, tk_error *err)
{
    const bool given = tk_value_given(request->variables);
    if (given && !json_is_object(request->variables))
        return tk_fail(err, TK_INVALID, "chat_template_kwargs must be an object");
    *out = given ? tk_value_copy(request->variables) : json_object();
    const bool thinks = request->reasoning_budget != 0;
    if (thinks && json_object_get(*out, "enable_thinking")) return TK_OK;
    if (json_object_set_new(*out, "enable_thinking", json_boolean(thinks)) == 0) return TK_OK;
    return tk_fail_memory(err, "preparing the prompt");
}

static tk_status render(const tk_dialect *dialect, const tk_turn_request *request, const json_t *tools, tk_prompt *out,
                        tk_error *err)
{
    json_t *messages = NULL, *variables = NULL;
    tk_status status = gather_variables(request, &variables, err);
    if (status == TK_OK) status = tk_history_adapt(request->messages, tools, &dialect->habits, &messages, err);
    const tk_chat chat = {.messages = messages,
                          .tools = dialect->habits.knows_tools ? tools : NULL,
                          .variables = variables,
                          .add_generation_prompt = true};
    if (status == TK_OK) status = tk_chat_render(dialect->chat_template, &chat, out, err);
    json_decref(messages);
    json_decref(variables);
    return status;
}

/* Whether the template, and not a message, put the tag at the end of the prompt, whitespace aside. */
static bool ends_with_tag(const tk_prompt *prompt, const char *tag)
{
    const char *text = tk_buffer_text(&prompt->text);
    size_t end = prompt->text.size;
    while (end > 0 && strchr(TK_SPACES, text[end - 1])) end--;
    const size_t size = strlen(tag);
    if (end < size || memcmp(text + end - size, tag, size) != 0) return false;
    return prompt->n_quoted == 0 || prompt->quoted[prompt->n_quoted - 1].end <= end - size;
}

static tk_status prepare(const tk_dialect *dialect, const tk_turn_request *request, const tk_demands *demands,
                         const tk_prefill *prefill, tk_turn *out, tk_error *err)
{
    /* A model that is shown tools it may not call tends to call them anyway, in some other spelling. */
    TK_TRY(render(dialect, request, demands->callable ? request->tools : NULL, &out->prompt, err));
    const int budget = request->reasoning_budget;
    tk_thinking thinking = TK_THINKING_UNKNOWN;
    if (ends_with_tag(&out->prompt, dialect->think.close)) thinking = TK_THINKING_CLOSED;
    if (ends_with_tag(&out->prompt, dialect->think.open)) thinking = budget ? TK_THINKING_OPENED : TK_THINKING_CLOSED;
    if (budget == 0 && ends_with_tag(&out->prompt, dialect->think.open))
        tk_buffer_printf(&out->prompt.text, "\n%s\n\n", dialect->think.close);
    if (out->prompt.text.failed) return tk_fail_memory(err, "preparing the prompt");

    const tk_parser_options syntax = {.think = dialect->think,
                                      .starts_reasoning = thinking == TK_THINKING_OPENED,
                                      .call_in_reasoning = tk_call_in_reasoning(dialect, demands),
                                      .format = dialect->format,
                                      .names = demands->callable,
                                      .content_is_json = demands->schema && !demands->must_call,
                                      .streams_calls = request->streams_calls};
    TK_TRY(tk_parser_create(&syntax, &out->parser, err));
    if (demands->has_tools || demands->schema || budget >= 0) {
        TK_TRY(tk_dialect_index_tokens(dialect, err));
        TK_TRY(tk_constraint_create(dialect, demands, thinking, budget, &out->constraint, err));
    }
    return tk_prefill_apply(prefill, dialect, thinking, out, err);
}

/* A message that is continued is no part of what the template sees. */
static tk_status split_and_prepare(const tk_dialect *dialect, const tk_turn_request *request, const tk_demands *demands,
                                   tk_turn *out, tk_error *err)
{
    tk_prefill prefill = {0};
    tk_turn_request rest = *request;
    json_t *earlier = NULL;
    tk_status status = tk_prefill_read(dialect, request, &prefill, err);
    if (status == TK_OK && prefill.message) {
        rest.messages = earlier = tk_value_copy(request->messages);
        if (json_array_remove(earlier, json_array_size(earlier) - 1) != 0)
            status = tk_fail_memory(err, "preparing the prompt");
        if (dialect->reasons && tk_prefill_skips_reasoning(&prefill, dialect)) rest.reasoning_budget = 0;
    }
    if (status == TK_OK) status = prepare(dialect, &rest, demands, &prefill, out, err);
    json_decref(earlier);
    json_decref(prefill.message);
    return status;
}

tk_status tk_turn_prepare(const tk_dialect *dialect, const tk_turn_request *request, tk_turn *out, tk_error *err)
{
    *out = (tk_turn){0};
    if (!dialect->chat_template) return tk_fail(err, TK_UNSUPPORTED, "the model has no chat template");
    tk_demands demands;
    tk_status status = tk_demands_read(request, &demands, err);
    if (status == TK_OK) status = split_and_prepare(dialect, request, &demands, out, err);
    tk_demands_free(&demands);
    if (status != TK_OK) tk_turn_free(out);
    return status;
}

void tk_turn_free(tk_turn *turn)
{
    tk_prompt_free(&turn->prompt);
    tk_constraint_destroy(turn->constraint);
    tk_parser_destroy(turn->parser);
    *turn = (tk_turn){0};
}

tk_status tk_dialect_parser(const tk_dialect *dialect, const char *prompt_end, size_t size_bytes, tk_parser **out,
                            tk_error *err)
{
    const tk_prompt prompt = {.text = {.data = (char *)prompt_end, .size = size_bytes}};
    const tk_parser_options options = {.think = dialect->think,
                                       .starts_reasoning = ends_with_tag(&prompt, dialect->think.open)};
    return tk_parser_create(&options, out, err);
}

tk_status tk_dialect_constrain(const tk_dialect *dialect, const json_t *schema, tk_constraint **out, tk_error *err)
{
    const tk_demands demands = {.schema = (json_t *)schema, .schema_field = "json_schema"};
    TK_TRY(tk_dialect_index_tokens(dialect, err));
    return tk_constraint_create(dialect, &demands, TK_THINKING_CLOSED, TK_REASONING_UNLIMITED, out, err);
}
