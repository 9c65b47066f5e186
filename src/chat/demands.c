/* Checks the fields of a request that concern tools and the reply's format. */
#include "chat/demands.h"

#include <string.h>

#include "chat/calls/call.h"
#include "file/json_value.h"

/* Wider than OpenAI's rule, since agents use dots and slashes, but safe in every dialect. */
static bool is_tool_name(const json_t *name)
{
    const size_t size = json_string_length(name);
    for (size_t i = 0; i < size; i++) {
        const unsigned char byte = (unsigned char)json_string_value(name)[i];
        if (byte < ' ' || strchr("\"\\[]{}", byte) || (i == 0 && byte == ' ')) return false;
    }
    return size > 0 && size <= TK_MAX_TOOL_NAME_BYTES;
}

static tk_status read_tool(const json_t *tool, json_t *callable, tk_error *err)
{
    const json_t *type = json_object_get(tool, "type");
    json_t *function = json_object_get(tool, "function");
    const json_t *name = json_object_get(function, "name"), *parameters = json_object_get(function, "parameters");
    if (type && !tk_value_says(type, "function")) return tk_fail(err, TK_UNSUPPORTED, "\"type\" must be \"function\"");
    if (!is_tool_name(name))
        return tk_fail(err, TK_INVALID,
                       "\"function.name\" must be 1 to %d bytes, without quotes, brackets or backslashes",
                       TK_MAX_TOOL_NAME_BYTES);
    if (tk_value_given(parameters) && !json_is_object(parameters))
        return tk_fail(err, TK_INVALID, "\"function.parameters\" must be an object");
    if (json_object_get(callable, json_string_value(name)))
        return tk_fail(err, TK_INVALID, "an earlier tool is named \"%s\" too", json_string_value(name));
    return json_object_set(callable, json_string_value(name), function) == 0 ? TK_OK
                                                                             : tk_fail_memory(err, "reading the tools");
}

static tk_status read_tools(const json_t *tools, tk_demands *out, tk_error *err)
{
    if (tk_value_given(tools) && !json_is_array(tools)) return tk_fail(err, TK_INVALID, "tools must be an array");
    const size_t count = json_array_size(tools);
    if (count > TK_MAX_TOOLS)
        return tk_fail(err, TK_LIMIT, "tools has %zu entries: the limit is %d", count, TK_MAX_TOOLS);
    out->has_tools = count > 0;
    if (out->has_tools && !(out->callable = json_object())) return tk_fail_memory(err, "reading the tools");
    for (size_t i = 0; i < count; i++) {
        const tk_status status = read_tool(json_array_get(tools, i), out->callable, err);
        if (status != TK_OK) return tk_fail_within(err, status, "tools[%zu]", i);
    }
    return TK_OK;
}

static tk_status read_choice(const json_t *choice, tk_demands *out, tk_error *err)
{
    if (!tk_value_given(choice) || tk_value_says(choice, "auto")) return TK_OK;
    if (tk_value_says(choice, "none")) {
        json_decref(out->callable);
        out->callable = NULL;
        return TK_OK;
    }
    out->must_call = true;
    if (tk_value_says(choice, "required"))
        return out->has_tools ? TK_OK : tk_fail(err, TK_INVALID, "tool_choice is \"required\", but there are no tools");
    const char *name = json_string_value(json_object_get(json_object_get(choice, "function"), "name"));
    if (!name)
        return tk_fail(err, TK_INVALID,
                       "tool_choice must be \"auto\", \"none\", \"required\" or "
                       "{\"type\": \"function\", \"function\": {\"name\": ...}}");
    json_t *function = json_object_get(out->callable, name);
    if (!function) return tk_fail(err, TK_INVALID, "tool_choice names \"%.200s\", which is not in tools", name);
    json_t *only = json_pack("{sO}", name, function);
    json_decref(out->callable);
    out->callable = only;
    out->single_call = true;
    return only ? TK_OK : tk_fail_memory(err, "reading the tools");
}

static tk_status read_format(const json_t *format, tk_demands *out, tk_error *err)
{
    const json_t *type = json_object_get(format, "type");
    if (!tk_value_given(format) || tk_value_says(type, "text")) return TK_OK;
    const bool wants_object = tk_value_says(type, "json_object");
    if (!wants_object && !tk_value_says(type, "json_schema"))
        return tk_fail(err, TK_INVALID, "response_format.type must be \"text\", \"json_object\" or \"json_schema\"");
    json_t *schema = json_object_get(json_object_get(format, "json_schema"), "schema");
    if (!tk_value_given(schema)) schema = json_object_get(format, "schema"); /* where llama-server also takes it */
    if (!tk_value_given(schema) && !wants_object)
        return tk_fail(err, TK_INVALID, "response_format.json_schema.schema is missing");
    out->schema = tk_value_given(schema) ? json_incref(schema) : json_pack("{ss}", "type", "object");
    out->schema_field = "response_format";
    return out->schema ? TK_OK : tk_fail_memory(err, "reading response_format");
}

tk_status tk_demands_read(const json_t *tools, const json_t *tool_choice, const json_t *response_format,
                          tk_demands *out, tk_error *err)
{
    TK_TRY(read_tools(tools, out, err));
    TK_TRY(read_choice(tool_choice, out, err));
    return read_format(response_format, out, err);
}

void tk_demands_free(tk_demands *demands)
{
    json_decref(demands->callable);
    json_decref(demands->schema);
}
