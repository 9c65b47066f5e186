/* Small steps on OpenAI-shaped messages, shared by the files of this folder. Those that return bool give false if
 * memory ran out. */
#ifndef TK_CHAT_MESSAGES_H
#define TK_CHAT_MESSAGES_H

#include "base/buffer.h"
#include "file/json_value.h"

static inline bool tk_message_is(const json_t *message, const char *role)
{
    return tk_value_says(json_object_get(message, "role"), role);
}

static inline bool tk_message_instructs(const json_t *message)
{
    return tk_message_is(message, "system") || tk_message_is(message, "developer");
}

static inline json_t *tk_message_calls(const json_t *message)
{
    return json_object_get(message, "tool_calls");
}

static inline json_t *tk_message_text(const json_t *message)
{
    return json_object_get(message, "content");
}

/* The index of the last message of the user's, or the number of messages if there is none. */
static inline size_t tk_messages_last_user(const json_t *messages)
{
    for (size_t at = json_array_size(messages); at-- > 0;)
        if (tk_message_is(json_array_get(messages, at), "user")) return at;
    return json_array_size(messages);
}

static inline void tk_append_string(tk_buffer *text, const json_t *string)
{
    tk_buffer_append(text, json_string_value(string), json_string_length(string));
}

static inline void tk_append_paragraph(tk_buffer *text, const json_t *string)
{
    if (text->size > 0 && json_string_length(string) > 0) tk_buffer_append_text(text, "\n\n");
    tk_append_string(text, string);
}

/* Frees the text. */
static inline bool tk_set_text(json_t *object, const char *key, tk_buffer *text)
{
    const bool done =
        !text->failed && json_object_set_new(object, key, json_stringn(tk_buffer_text(text), text->size)) == 0;
    tk_buffer_free(text);
    return done;
}

/* Sets the key to the two strings as paragraphs. Either may be NULL. */
static inline bool tk_set_paragraphs(json_t *object, const char *key, const json_t *first, const json_t *second)
{
    tk_buffer text = {0};
    tk_append_paragraph(&text, first);
    tk_append_paragraph(&text, second);
    return tk_set_text(object, key, &text);
}

static inline bool tk_messages_add(json_t *messages, size_t at, const char *role, const char *text)
{
    return json_array_insert_new(messages, at, json_pack("{ssss}", "role", role, "content", text)) == 0;
}

#endif
