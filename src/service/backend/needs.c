#include "service/backend/needs.h"

#include "file/json_value.h"

bool tk_offers_tools(const tk_turn_request *chat)
{
    return json_array_size(chat->tools) > 0 && !tk_value_says(chat->tool_choice, "none");
}

bool tk_ends_with_assistant(const tk_turn_request *chat)
{
    const json_t *last = json_array_get(chat->messages, json_array_size(chat->messages) - 1);
    return tk_value_says(json_object_get(last, "role"), "assistant") &&
           json_array_size(json_object_get(last, "tool_calls")) == 0;
}

bool tk_needs_format(const tk_reply_request *request)
{
    const json_t *type = json_object_get(request->chat.response_format, "type");
    return request->schema || (type && !tk_value_says(type, "text"));
}

bool tk_needs_strict_calls(const tk_turn_request *chat)
{
    if (!tk_offers_tools(chat)) return false;
    for (size_t i = 0; i < json_array_size(chat->tools); i++)
        if (json_is_true(json_object_get(json_object_get(json_array_get(chat->tools, i), "function"), "strict")))
            return true;
    return json_is_object(chat->tool_choice) || tk_value_says(chat->tool_choice, "required");
}

bool tk_needs_seed(const tk_backend_request *request)
{
    const tk_sampler_options *sampling = &request->reply.generation.sampling;
    return request->is_seeded && sampling->temperature > 0 && sampling->top_k != 1;
}
