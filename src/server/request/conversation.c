#include "server/request/conversation.h"

#include <stdio.h>
#include <string.h>

#include "server/request/agents.h"
#include "server/values.h"
#include "text/schema/json_text.h"

enum { ID_BYTES = 32 };

/* These two take over the value. */
static void set(tk_conversation *self, json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) != 0) tk_fault_memory(self->fault);
}

static void append(tk_conversation *self, json_t **array, json_t *value)
{
    if (!*array) *array = tk_api_request_keep(self->request, json_array(), self->fault);
    if (json_array_append_new(*array, value) != 0) tk_fault_memory(self->fault);
}

static void end_text_part(tk_conversation *self)
{
    if (self->content.size || self->content.failed)
        append(self, &self->parts, json_pack("{s:s, s:o}", "type", "text", "text", tk_text_value(&self->content)));
    tk_buffer_truncate(&self->content, 0);
}

static void end_message(tk_conversation *self)
{
    if (!self->message) return;
    if (self->parts) end_text_part(self);
    set(self, self->message, "content", self->parts ? json_incref(self->parts) : tk_text_value(&self->content));
    self->parts = NULL;
    if (self->reasoning.size || self->reasoning.failed)
        set(self, self->message, "reasoning_content", tk_text_value(&self->reasoning));
    append(self, &self->messages, self->message);
    self->message = NULL;
    tk_buffer_truncate(&self->content, 0);
    tk_buffer_truncate(&self->reasoning, 0);
}

static void start_message(tk_conversation *self, tk_speaker speaker)
{
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    end_message(self);
    self->speaker = self->next = speaker;
    self->message = json_pack("{s:s}", "role", roles[speaker]);
    if (!self->message) tk_fault_memory(self->fault);
    if (speaker == TK_ASSISTANT) self->n_answered = self->n_calls;
}

static void continue_message(tk_conversation *self, tk_speaker speaker)
{
    if (!self->message || self->speaker != speaker) start_message(self, speaker);
}

void tk_conversation_turn(tk_conversation *conversation, tk_speaker speaker)
{
    if (speaker == TK_SYSTEM && conversation->message)
        speaker = conversation->speaker == TK_ASSISTANT ? TK_USER : conversation->speaker;
    conversation->next = speaker;
    conversation->separator = "\n\n";
}

static void add_text(tk_conversation *self, const char *text, size_t size_bytes)
{
    continue_message(self, self->next);
    if (size_bytes == 0) return;
    if (self->content.size) tk_buffer_append_text(&self->content, self->separator);
    tk_buffer_append(&self->content, text, size_bytes);
    self->separator = "\n";
}

void tk_conversation_text(tk_conversation *conversation, const json_t *text)
{
    add_text(conversation, json_string_value(text), json_string_length(text));
}

void tk_conversation_note(tk_conversation *conversation, const char *text)
{
    add_text(conversation, text, strlen(text));
}

void tk_conversation_image(tk_conversation *conversation, json_t *part)
{
    continue_message(conversation, conversation->next);
    end_text_part(conversation);
    append(conversation, &conversation->parts, part);
}

void tk_conversation_reasoning(tk_conversation *conversation, const json_t *text)
{
    if (json_string_length(text) == 0) return;
    continue_message(conversation, TK_ASSISTANT);
    if (conversation->reasoning.size) tk_buffer_append_text(&conversation->reasoning, "\n\n");
    tk_buffer_append(&conversation->reasoning, json_string_value(text), json_string_length(text));
}

void tk_conversation_unreadable(tk_conversation *conversation, const tk_fields *part, const char *field,
                                const char *type)
{
    if (conversation->next == TK_TOOL)
        tk_conversation_note(conversation, TK_LEFT_OUT_NOTE);
    else if (type)
        tk_field_unsupported(part, field, "is \"%.60s\", but the model reads only text%s", type,
                             conversation->request->takes_images ? " and images that are sent with the request" : "");
    else
        tk_field_unsupported(part, field, "cannot be used: the model reads only text");
}

/* As text, since upstreams take nothing else. */
static json_t *arguments_text(const json_t *arguments)
{
    if (json_is_string(arguments)) return json_incref((json_t *)arguments);
    if (!arguments) return json_string("{}");
    tk_buffer text = {0};
    tk_json_spell(&text, arguments);
    json_t *value = tk_text_value(&text);
    tk_buffer_free(&text);
    return value;
}

static const char *id_or_number(const char *id, size_t number, char spelt[ID_BYTES])
{
    snprintf(spelt, ID_BYTES, "call%05zu", number);
    return id && *id ? id : spelt;
}

void tk_conversation_call(tk_conversation *conversation, const char *id, const char *name, const json_t *arguments)
{
    char spelt[ID_BYTES];
    continue_message(conversation, TK_ASSISTANT);
    if (!json_object_get(conversation->message, "tool_calls"))
        set(conversation, conversation->message, "tool_calls", json_array());
    json_t *call = json_pack("{s:s, s:s, s:{s:s, s:o}}", "id", id_or_number(id, conversation->n_calls++, spelt), "type",
                             "function", "function", "name", name, "arguments", arguments_text(arguments));
    if (json_array_append_new(json_object_get(conversation->message, "tool_calls"), call) != 0)
        tk_fault_memory(conversation->fault);
}

void tk_conversation_result(tk_conversation *conversation, const char *id, const char *name)
{
    char spelt[ID_BYTES];
    start_message(conversation, TK_TOOL);
    set(conversation, conversation->message, "tool_call_id",
        json_string(id_or_number(id, conversation->n_answered++, spelt)));
    if (name) set(conversation, conversation->message, "name", json_string(name));
}

void tk_conversation_tool(tk_conversation *conversation, const char *name, const tk_fields *tool,
                          const char *schema_field)
{
    bool strict = false;
    tk_field_bool(tool, "strict", &strict);
    json_t *function = json_pack("{s:s, s:O*, s:O*}", "name", name, "description", tk_field_text(tool, "description"),
                                 "parameters", tk_field_object(tool, schema_field).object);
    if (strict) function = tk_with(function, "strict", json_true());
    append(conversation, &conversation->tools, json_pack("{s:s, s:o}", "type", "function", "function", function));
}

void tk_conversation_choose(tk_conversation *conversation, const char *choice)
{
    tk_api_request *request = conversation->request;
    request->chat.tool_choice = tk_api_request_keep(request, json_string(choice), conversation->fault);
}

void tk_conversation_choose_tool(tk_conversation *conversation, const char *name)
{
    tk_api_request *request = conversation->request;
    json_t *choice = json_pack("{s:s, s:{s:s}}", "type", "function", "function", "name", name);
    request->chat.tool_choice = tk_api_request_keep(request, choice, conversation->fault);
}

void tk_conversation_demand_json(tk_conversation *conversation, const json_t *schema)
{
    tk_api_request *request = conversation->request;
    json_t *format = schema ? json_pack("{s:s, s:{s:s, s:O}}", "type", "json_schema", "json_schema", "name", "reply",
                                        "schema", schema)
                            : json_pack("{s:s}", "type", "json_object");
    request->chat.response_format = tk_api_request_keep(request, format, conversation->fault);
}

void tk_conversation_finish(tk_conversation *conversation)
{
    end_message(conversation);
    tk_buffer_free(&conversation->content);
    tk_buffer_free(&conversation->reasoning);
    if (!conversation->messages)
        tk_fault_set(conversation->fault, 400, "invalid_value", NULL, "the conversation has no messages");
    tk_drop_billing_headers(conversation->messages, conversation->fault);
    conversation->request->chat.messages = conversation->messages;
    conversation->request->chat.tools = conversation->tools;
}
