#include "server/request/agents.h"

#include <string.h>

#include "base/util.h"
#include "file/json_value.h"
#include "image/data_url.h"
#include "server/values.h"

#define BILLING_HEADER "x-anthropic-billing-header:"

/* The header is a list of "key=value;". Proxies glue the prompt to its last semicolon, so a line is not always all. */
static const char *end_of_header(const char *start)
{
    const char *end = start;
    for (;;) {
        const char *key = end + strspn(end, " ");
        const size_t key_bytes = strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789_-");
        if (key_bytes == 0 || key[key_bytes] != '=') break;
        end = key + strcspn(key, "; \r\n");
        end += *end == ';';
    }
    if (end == start) end += strcspn(end, "\n");
    return end + strspn(end, " \r\n");
}

static void drop_from(json_t *holder, const char *key, tk_fault *fault)
{
    const json_t *string = json_object_get(holder, key);
    if (!json_is_string(string)) return;
    const char *text = json_string_value(string), *end = text + json_string_length(string), *header = text;
    while ((header = memmem(header, (size_t)(end - header), BILLING_HEADER, strlen(BILLING_HEADER))) && header > text &&
           header[-1] != '\n')
        header++;
    if (!header) return;
    const char *rest = end_of_header(header + strlen(BILLING_HEADER));
    json_t *shorter = json_pack("s%+%", text, (size_t)(header - text), rest, (size_t)(end - rest));
    if (json_object_set_new(holder, key, shorter) != 0) tk_fault_memory(fault);
}

void tk_drop_billing_headers(json_t *messages, tk_fault *fault)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i), *parts = json_object_get(message, "content");
        const json_t *role = json_object_get(message, "role");
        if (!tk_value_says(role, "system") && !tk_value_says(role, "developer")) continue;
        drop_from(message, "content", fault);
        for (size_t j = 0; j < json_array_size(parts); j++) drop_from(json_array_get(parts, j), "text", fault);
    }
}

void tk_replace_unreadable_results(json_t *messages, bool takes_images, tk_fault *fault)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i), *parts = json_object_get(message, "content");
        if (!tk_value_says(json_object_get(message, "role"), "tool")) continue;
        for (size_t j = 0; j < json_array_size(parts); j++) {
            const json_t *part = json_array_get(parts, j), *type = json_object_get(part, "type");
            if (!json_is_string(type) || tk_value_says(type, "text") || json_object_get(part, "text")) continue;
            if (takes_images && tk_is_image_part(part)) continue;
            if (json_array_set_new(parts, j, json_pack("{s:s, s:s}", "type", "text", "text", TK_LEFT_OUT_NOTE)) != 0)
                tk_fault_memory(fault);
        }
    }
}

/* A type starts with one of these, and may end with a date. */
static const char *const families[] = {
    "web_search",       "web_fetch", "file_search", "tool_search", "code_execution", "code_interpreter",
    "image_generation", "computer",  "mcp",         "memory",      "bash",           "text_editor",
    "local_shell",      "shell",     "apply_patch",
};

void tk_skip_hosted_tool(tk_api_request *request, const char *type)
{
    size_t family = 0;
    while (family < TK_COUNT(families) && strncmp(type, families[family], strlen(families[family])) != 0) family++;
    request->skipped_tools |= 1U << family;
}

void tk_describe_skipped_tools(const tk_api_request *request, tk_buffer *out)
{
    const char *before = ", skipped hosted tools (";
    for (size_t family = 0; family <= TK_COUNT(families); family++) {
        if (!(request->skipped_tools >> family & 1)) continue;
        tk_buffer_printf(out, "%s%s", before, family < TK_COUNT(families) ? families[family] : "unknown type");
        before = ", ";
    }
    if (request->skipped_tools) tk_buffer_append_text(out, ")");
}
