/* Jansson's own writer decodes every character of a string, which adds 0.4 ms to a 16 kB message. */
#include "service/backend/body.h"

static void write_string(tk_buffer *out, const char *text, size_t size)
{
    tk_buffer_append_text(out, "\"");
    size_t written = 0;
    for (size_t i = 0; i < size; i++) {
        const unsigned char byte = (unsigned char)text[i];
        if (byte >= ' ' && byte != '"' && byte != '\\') continue;
        tk_buffer_append(out, text + written, i - written);
        written = i + 1;
        if (byte >= ' ' || byte == '\n')
            tk_buffer_append(out, (const char[]){'\\', byte == '\n' ? 'n' : text[i]}, 2);
        else
            tk_buffer_printf(out, "\\u%04x", byte);
    }
    tk_buffer_append(out, text + written, size - written);
    tk_buffer_append_text(out, "\"");
}

static int append_dumped(const char *text, size_t size_bytes, void *out)
{
    tk_buffer_append(out, text, size_bytes);
    return 0;
}

static void write_object(tk_buffer *out, json_t *object)
{
    const char *key, *before = "";
    size_t key_size;
    json_t *value;
    tk_buffer_append_text(out, "{");
    json_object_keylen_foreach (object, key, key_size, value) {
        tk_buffer_append_text(out, before);
        write_string(out, key, key_size);
        tk_buffer_append_text(out, ":");
        tk_body_write(out, value);
        before = ",";
    }
    tk_buffer_append_text(out, "}");
}

void tk_body_write(tk_buffer *out, const json_t *value)
{
    if (json_is_string(value)) {
        write_string(out, json_string_value(value), json_string_length(value));
    } else if (json_is_object(value)) {
        write_object(out, (json_t *)value);
    } else if (json_is_array(value)) {
        tk_buffer_append_text(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            tk_buffer_append_text(out, i > 0 ? "," : "");
            tk_body_write(out, json_array_get(value, i));
        }
        tk_buffer_append_text(out, "]");
    } else if (json_is_integer(value)) {
        tk_buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    } else if (json_dump_callback(value, append_dumped, out, JSON_ENCODE_ANY) != 0) {
        out->failed = true;
    }
}
