#include "server/values.h"

#include <string.h>
#include <time.h>

#include "file/json.h"
#include "service/backend/body.h"
#include "text/utf8.h"

json_t *tk_with(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0) return object;
    json_decref(object);
    return NULL;
}

json_t *tk_with_item(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0) return array;
    json_decref(array);
    return NULL;
}

json_t *tk_text_value(const tk_buffer *text)
{
    return text->failed ? NULL : json_stringn(tk_buffer_text(text), text->size);
}

json_t *tk_repaired_value(const char *bytes, size_t size_bytes)
{
    tk_utf8_stream stream = {0};
    tk_buffer text = {0};
    tk_utf8_feed(&stream, bytes, size_bytes, &text);
    tk_utf8_finish(&stream, &text);
    json_t *value = tk_text_value(&text);
    tk_buffer_free(&text);
    return value;
}

json_t *tk_piece_value(const tk_tokenizer *tokenizer, int32_t id)
{
    size_t size;
    const char *piece = tk_tokenizer_piece(tokenizer, id, &size);
    return tk_repaired_value(piece, size);
}

json_t *tk_piece_bytes_value(const tk_tokenizer *tokenizer, int32_t id)
{
    size_t size;
    const char *piece = tk_tokenizer_piece(tokenizer, id, &size);
    json_t *bytes = json_array();
    for (size_t i = 0; i < size; i++) bytes = tk_with_item(bytes, json_integer((unsigned char)piece[i]));
    return bytes;
}

json_t *tk_ids_value(const tk_tokens *tokens)
{
    json_t *ids = json_array();
    for (size_t i = 0; i < tokens->count && ids; i++) ids = tk_with_item(ids, json_integer(tokens->ids[i]));
    return ids;
}

json_t *tk_parsed_value(const char *text, size_t size_bytes)
{
    json_t *value = NULL;
    tk_json_parse(text, size_bytes, &value, &(tk_error){0});
    return value;
}

json_t *tk_time_value(int64_t unix_s)
{
    char text[32];
    struct tm parts;
    return json_stringn(text, strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){unix_s}, &parts)));
}

bool tk_is_utf8(const char *bytes, size_t size_bytes)
{
    for (size_t at = 0, size; at < size_bytes; at += size)
        if ((size = tk_utf8_char_size(bytes + at, size_bytes - at)) == 0) return false;
    return true;
}

void tk_write_json(tk_buffer *out, json_t *value)
{
    if (value)
        tk_body_write(out, value);
    else
        out->failed = true;
    json_decref(value);
}

void tk_write_json_line(tk_buffer *out, json_t *value)
{
    tk_write_json(out, value);
    tk_buffer_append_text(out, "\n");
}

void tk_write_event(tk_buffer *out, json_t *value)
{
    tk_buffer_append_text(out, "data: ");
    tk_write_json(out, value);
    tk_buffer_append_text(out, "\n\n");
}

void tk_write_typed_event(tk_buffer *out, json_t *value)
{
    if (value) tk_buffer_printf(out, "event: %s\n", json_string_value(json_object_get(value, "type")));
    tk_write_event(out, value);
}
