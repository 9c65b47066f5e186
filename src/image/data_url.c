#include "image/data_url.h"

#include <strings.h>

#include <nettle/base64.h>

#include "base/memory.h"
#include "base/util.h"
#include "file/json_value.h"
#include "image/image.h"

bool tk_is_data_url(const char *url)
{
    return strncasecmp(url, "data:", strlen("data:")) == 0;
}

tk_status tk_data_url_read(const char *url, size_t size_bytes, tk_buffer *out, tk_error *err)
{
    static const char encoding[] = ";base64";
    const size_t encoding_bytes = strlen(encoding);
    const char *comma = memchr(url, ',', size_bytes);
    if (!comma || (size_t)(comma - url) < encoding_bytes ||
        strncasecmp(comma - encoding_bytes, encoding, encoding_bytes) != 0)
        return tk_fail(err, TK_INVALID, "a data URL must start like \"data:image/png;base64,\"");
    const size_t text_bytes = size_bytes - (size_t)(comma + 1 - url);
    if (text_bytes / 4 * 3 > TK_IMAGE_MAX_BYTES + 2)
        return tk_fail(err, TK_LIMIT, "the image has %zu bytes: the limit is %zu MiB", text_bytes / 4 * 3,
                       TK_IMAGE_MAX_BYTES / TK_MIB);
    if (!tk_reserve(&out->data, &out->capacity, BASE64_DECODE_LENGTH(text_bytes) + 1, 1))
        return tk_fail_memory(err, "reading an image");
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    size_t decoded_bytes = out->capacity;
    /* Its last step only asks for the padding, which some clients leave out. */
    if (!base64_decode_update(&decoder, &decoded_bytes, (uint8_t *)out->data, text_bytes, comma + 1))
        return tk_fail(err, TK_INVALID, "the image is not valid base64");
    out->data[out->size = decoded_bytes] = '\0';
    return TK_OK;
}

json_t *tk_image_part(const char *url, size_t size_bytes)
{
    return json_pack("{s:s, s:{s:s%}}", "type", "image_url", "image_url", "url", url, size_bytes);
}

/* For an upstream's sake: a JPEG's base64 starts with a slash, a PNG's with "i" and a WebP's with "U". */
json_t *tk_image_part_of_base64(const char *text, size_t size_bytes)
{
    if (tk_is_data_url(text)) return tk_image_part(text, size_bytes);
    tk_buffer url = {0};
    tk_buffer_printf(&url, "data:image/%s;base64,", *text == 'i' ? "png" : *text == 'U' ? "webp" : "jpeg");
    tk_buffer_append(&url, text, size_bytes);
    json_t *part = url.failed ? NULL : tk_image_part(url.data, url.size);
    tk_buffer_free(&url);
    return part;
}

json_t *tk_image_part_of_bytes(const void *data, size_t size_bytes)
{
    const size_t text_bytes = BASE64_ENCODE_RAW_LENGTH(size_bytes);
    char *text = tk_calloc(text_bytes + 1, 1);
    if (!text) return NULL;
    if (size_bytes) base64_encode_raw(text, size_bytes, data);
    json_t *part = tk_image_part_of_base64(text, text_bytes);
    tk_free(text);
    return part;
}

bool tk_is_image_part(const json_t *part)
{
    return tk_value_says(json_object_get(part, "type"), "image_url");
}

json_t *tk_image_part_url(const json_t *part)
{
    json_t *url = tk_is_image_part(part) ? json_object_get(part, "image_url") : NULL;
    if (json_is_object(url)) url = json_object_get(url, "url");
    return json_is_string(url) ? url : NULL;
}

size_t tk_count_image_parts(const json_t *messages)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *parts = json_object_get(json_array_get(messages, i), "content");
        for (size_t j = 0; j < json_array_size(parts); j++) count += tk_is_image_part(json_array_get(parts, j));
    }
    return count;
}
