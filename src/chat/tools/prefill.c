/* The message is not rendered: it follows the template's generation prompt, as the model would have written it. */
#include "chat/tools/prefill.h"

#include <string.h>

#include "chat/tools/parser.h"
#include "file/json_value.h"

static const json_t *unless_empty(const json_t *string)
{
    return json_string_length(string) > 0 ? string : NULL;
}

tk_status tk_prefill_read(const tk_dialect *dialect, const tk_turn_request *request, tk_prefill *out, tk_error *err)
{
    const size_t count = json_array_size(request->messages);
    const json_t *last = count > 1 ? json_array_get(request->messages, count - 1) : NULL;
    if (!request->continues || !tk_value_says(json_object_get(last, "role"), "assistant") ||
        json_array_size(json_object_get(last, "tool_calls")) > 0)
        return TK_OK;
    const tk_status status = tk_history_plain(last, &dialect->habits, &out->message, err);
    if (status != TK_OK) return tk_fail_within(err, status, "messages[%zu]", count - 1);
    out->content = unless_empty(json_object_get(out->message, "content"));
    if (dialect->reasons && request->reasoning_budget != 0) out->reasoning = unless_empty(tk_chat_reasoning(last));
    return TK_OK;
}

static bool opens_reasoning(const json_t *content, const tk_dialect *dialect)
{
    return content && strncmp(json_string_value(content), dialect->think.open, strlen(dialect->think.open)) == 0;
}

bool tk_prefill_skips_reasoning(const tk_prefill *prefill, const tk_dialect *dialect)
{
    return prefill->content && !prefill->reasoning && !opens_reasoning(prefill->content, dialect);
}

static void append_quoted(tk_prompt *prompt, const json_t *string, size_t skipped_bytes)
{
    const size_t begin = prompt->text.size, size = json_string_length(string) - skipped_bytes;
    if (size == 0) return;
    tk_buffer_append(&prompt->text, json_string_value(string) + skipped_bytes, size);
    if (tk_reserve(&prompt->quoted, &prompt->quoted_capacity, prompt->n_quoted + 1, sizeof *prompt->quoted))
        prompt->quoted[prompt->n_quoted++] = (tk_byte_range){begin, begin + size};
    else
        prompt->text.failed = true;
}

static void append_prefill(const tk_prefill *prefill, const tk_dialect *dialect, tk_thinking thinking,
                           tk_prompt *prompt)
{
    const tk_think_tags think = dialect->think;
    size_t skipped_bytes = 0;
    if (prefill->reasoning) {
        if (thinking == TK_THINKING_UNKNOWN) tk_buffer_printf(&prompt->text, "%s\n", think.open);
        append_quoted(prompt, prefill->reasoning, 0);
        if (prefill->content) tk_buffer_printf(&prompt->text, "\n%s\n\n", think.close);
    } else if (opens_reasoning(prefill->content, dialect)) {
        skipped_bytes = strlen(think.open);
        if (thinking == TK_THINKING_UNKNOWN)
            tk_buffer_append_text(&prompt->text, think.open);
        else
            skipped_bytes += strspn(json_string_value(prefill->content) + skipped_bytes, "\n");
    }
    append_quoted(prompt, prefill->content, skipped_bytes);
}

tk_status tk_prefill_apply(const tk_prefill *prefill, const tk_dialect *dialect, tk_thinking thinking, tk_turn *turn,
                           tk_error *err)
{
    tk_buffer *text = &turn->prompt.text;
    const size_t begin = text->size;
    append_prefill(prefill, dialect, thinking, &turn->prompt);
    if (text->failed) return tk_fail_memory(err, "preparing the prompt");
    turn->continues = text->size > begin;
    if (!turn->continues) return TK_OK;
    TK_TRY(tk_parser_skip(turn->parser, text->data + begin, text->size - begin, err));
    return turn->constraint ? tk_constraint_skip(turn->constraint, text->data + begin, text->size - begin, err) : TK_OK;
}
