/* The message is not rendered: it follows the template's generation prompt, as the model would have written it. */
#include "chat/prompt/prefill.h"

#include <string.h>

#include "chat/prompt/plain.h"
#include "file/json_value.h"

static const json_t *unless_empty(const json_t *string)
{
    return json_string_length(string) > 0 ? string : NULL;
}

tk_status tk_prefill_read(const tk_dialect *dialect, const json_t *messages, bool thinks, tk_prefill *out,
                          tk_error *err)
{
    const size_t count = json_array_size(messages);
    const json_t *last = count > 1 ? json_array_get(messages, count - 1) : NULL;
    if (!tk_value_says(json_object_get(last, "role"), "assistant") ||
        json_array_size(json_object_get(last, "tool_calls")) > 0)
        return TK_OK;
    const tk_status status = tk_message_plain(last, &dialect->without_tools, &out->message, err);
    if (status != TK_OK) return tk_fail_within(err, status, "messages[%zu]", count - 1);
    out->content = unless_empty(json_object_get(out->message, "content"));
    if (dialect->reasons && thinks) out->reasoning = unless_empty(tk_chat_reasoning(last));
    return TK_OK;
}

static bool opens_reasoning(const json_t *content, const tk_dialect *dialect)
{
    return content && strncmp(json_string_value(content), dialect->think->open, strlen(dialect->think->open)) == 0;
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

void tk_prefill_append(const tk_prefill *prefill, const tk_dialect *dialect, bool must_open, tk_prompt *prompt)
{
    const tk_think_tags think = *dialect->think;
    size_t skipped_bytes = 0;
    if (prefill->reasoning) {
        if (must_open) tk_buffer_printf(&prompt->text, "%s%s", think.open, think.padding);
        append_quoted(prompt, prefill->reasoning, 0);
        if (prefill->content) tk_buffer_printf(&prompt->text, "%s%s%s", think.padding, think.close, think.sequel);
    } else if (opens_reasoning(prefill->content, dialect)) {
        skipped_bytes = strlen(think.open);
        if (must_open)
            tk_buffer_append_text(&prompt->text, think.open);
        else
            skipped_bytes += strspn(json_string_value(prefill->content) + skipped_bytes, "\n");
    }
    const char *header = dialect->rules->content_header;
    if (header && prefill->content && skipped_bytes == 0) tk_buffer_append_text(&prompt->text, header);
    append_quoted(prompt, prefill->content, skipped_bytes);
}
