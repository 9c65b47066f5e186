/* Puts a turn together from its prompt, its parser and its constraint. */
#include "chat/turn.h"

#include <string.h>

#include "chat/prompt/prefill.h"
#include "chat/prompt/render.h"
#include "file/json_value.h"

/* A model that is shown tools it may not call tends to call them anyway, in some other spelling. */
static tk_status render(const tk_dialect *dialect, const tk_turn_request *request, const tk_demands *demands,
                        tk_prompt *out, tk_error *err)
{
    const json_t *variables = tk_value_given(request->variables) ? request->variables : NULL;
    if (variables && !json_is_object(variables))
        return tk_fail(err, TK_INVALID, "chat_template_kwargs must be an object");
    const tk_prompt_request chat = {.messages = request->messages,
                                    .tools = demands->callable ? request->tools : NULL,
                                    .variables = variables,
                                    .reasoning_effort = request->reasoning_effort,
                                    .thinking_off = request->reasoning_budget == 0};
    const tk_habits *habits = chat.tools ? &dialect->with_tools : &dialect->without_tools;
    return tk_prompt_render(dialect->chat_template, habits, &chat, out, err);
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

/* Appends what the client wrote of the reply, and takes the parser and the constraint through it. */
static tk_status begin_reply(const tk_prefill *prefill, const tk_dialect *dialect, bool must_open, tk_turn *turn,
                             tk_error *err)
{
    tk_buffer *text = &turn->prompt.text;
    const size_t begin = text->size;
    tk_prefill_append(prefill, dialect, must_open, &turn->prompt);
    if (text->failed) return tk_fail_memory(err, "preparing the prompt");
    turn->continues = text->size > begin;
    if (!turn->continues) return TK_OK;
    TK_TRY(tk_parser_skip(turn->parser, text->data + begin, text->size - begin, err));
    return turn->constraint ? tk_constraint_skip(turn->constraint, text->data + begin, text->size - begin, err) : TK_OK;
}

static tk_status prepare(const tk_dialect *dialect, const tk_turn_request *request, const tk_demands *demands,
                         const tk_prefill *prefill, tk_turn *out, tk_error *err)
{
    TK_TRY(render(dialect, request, demands, &out->prompt, err));
    const tk_think_tags *think = dialect->think;
    const int budget = request->reasoning_budget;
    const bool is_open = ends_with_tag(&out->prompt, think->open);
    tk_thinking thinking = is_open && budget != 0 ? TK_THINKING_OPENED : TK_THINKING_UNKNOWN;
    if (ends_with_tag(&out->prompt, think->close) || (is_open && budget == 0)) thinking = TK_THINKING_CLOSED;
    if (is_open && budget == 0)
        tk_buffer_printf(&out->prompt.text, "%s%s%s", think->padding, think->close, think->sequel);
    if (out->prompt.text.failed) return tk_fail_memory(err, "preparing the prompt");

    const tk_parser_options options = {.rules = dialect->rules,
                                       .think = think,
                                       .starts_reasoning = thinking == TK_THINKING_OPENED,
                                       .tools = demands->callable,
                                       .single_call = demands->single_call,
                                       .content_is_json = demands->schema && !demands->must_call,
                                       .streams_calls = request->streams_calls};
    TK_TRY(tk_parser_create(&options, &out->parser, err));
    if (demands->has_tools || demands->schema || budget >= 0)
        TK_TRY(tk_constraint_create(dialect, demands, thinking, budget, &out->constraint, err));
    return begin_reply(prefill, dialect, thinking == TK_THINKING_UNKNOWN, out, err);
}

/* A message that is continued is no part of what the template sees. */
static tk_status split_and_prepare(const tk_dialect *dialect, const tk_turn_request *request, const tk_demands *demands,
                                   tk_turn *out, tk_error *err)
{
    tk_prefill prefill = {0};
    tk_turn_request rest = *request;
    json_t *earlier = NULL;
    const bool thinks = request->reasoning_budget != 0;
    tk_status status = request->continues ? tk_prefill_read(dialect, request->messages, thinks, &prefill, err) : TK_OK;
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
    tk_demands demands = {.single_call = request->single_call};
    tk_status status = tk_demands_read(request->tools, request->tool_choice, request->response_format, &demands, err);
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
    const tk_parser_options options = {.rules = dialect->rules,
                                       .think = dialect->think,
                                       .starts_reasoning = ends_with_tag(&prompt, dialect->think->open)};
    return tk_parser_create(&options, out, err);
}

tk_status tk_dialect_constrain(const tk_dialect *dialect, const json_t *schema, tk_constraint **out, tk_error *err)
{
    const tk_demands demands = {.schema = (json_t *)schema, .schema_field = "json_schema", .is_completion = true};
    return tk_constraint_create(dialect, &demands, TK_THINKING_CLOSED, TK_REASONING_UNLIMITED, out, err);
}
