#include "server/prompt_list.h"

#include "server/request/request.h"
#include "server/values.h"

enum {
    MAX_PROMPTS = 2048,
    MAX_ECHOED_TOKENS = 1 << 18, /* each may get an entry, and all are held until the last prompt is done */
    BYTES_PER_TOKEN = 4,         /* of a text, which is not tokenized yet */
};

json_t *tk_prompt_list_read(const tk_fields *body)
{
    json_t *prompts = tk_field(body, "prompt");
    const size_t count = json_array_size(prompts);
    if (count < 2 || !tk_is_prompt_list(prompts) || json_is_true(tk_field(body, "stream"))) return NULL;
    if (count > MAX_PROMPTS) tk_field_refuse(body, "prompt", "has %zu prompts; the limit is %d", count, MAX_PROMPTS);
    size_t n_tokens = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *prompt = json_array_get(prompts, i);
        n_tokens += json_array_size(prompt) + json_string_length(prompt) / BYTES_PER_TOKEN;
    }
    if (n_tokens > MAX_ECHOED_TOKENS && json_is_true(tk_field(body, "echo")))
        tk_field_refuse(body, "prompt", "has about %zu tokens to echo; the limit is %d", n_tokens, MAX_ECHOED_TOKENS);
    return prompts;
}

static void add_count(json_t *sum, const json_t *part, const char *key)
{
    json_t *count = json_object_get(sum, key);
    json_int_t total; /* an upstream may give any number */
    if (!__builtin_add_overflow(json_integer_value(count), json_integer_value(json_object_get(part, key)), &total))
        json_integer_set(count, total);
}

json_t *tk_prompt_list_merge(json_t *merged, json_t *reply)
{
    if (!reply || json_object_size(merged) == 0) {
        json_decref(merged);
        json_object_del(reply, "timings"); /* they would be the first prompt's alone */
        return reply;
    }
    json_t *usage = json_object_get(merged, "usage"), *choices = json_object_get(merged, "choices");
    const json_t *more = json_object_get(reply, "usage");
    add_count(usage, more, "prompt_tokens");
    add_count(usage, more, "completion_tokens");
    add_count(usage, more, "total_tokens");
    add_count(json_object_get(usage, "prompt_tokens_details"), json_object_get(more, "prompt_tokens_details"),
              "cached_tokens");
    json_t *choice = json_incref(json_array_get(json_object_get(reply, "choices"), 0));
    json_decref(reply);
    if (json_array_append_new(choices, tk_with(choice, "index", json_integer((json_int_t)json_array_size(choices)))) ==
        0)
        return merged;
    json_decref(merged);
    return NULL;
}
