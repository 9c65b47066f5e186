/* An image's bytes as a data URL, which is how a chat's messages carry them. */
#ifndef TK_DATA_URL_H
#define TK_DATA_URL_H

#include <stdbool.h>

#include <jansson.h>

#include "base/buffer.h"

bool tk_is_data_url(const char *url);

/* Fills the empty `out`, which the caller frees after a failure too. The media type is ignored, since clients often get
 * it wrong. TK_LIMIT past TK_IMAGE_MAX_BYTES. */
tk_status tk_data_url_read(const char *url, size_t size_bytes, tk_buffer *out, tk_error *err);

/* The content part {"type": "image_url", "image_url": {"url"}}, of a URL, of base64 text, or of a file's bytes. Each is
 * NULL if memory runs out. */
json_t *tk_image_part(const char *url, size_t size_bytes);
json_t *tk_image_part_of_base64(const char *text, size_t size_bytes);
json_t *tk_image_part_of_bytes(const void *data, size_t size_bytes);

/* The URL of such a part, which some clients give without the inner object. NULL if it is another part, or has none. */
json_t *tk_image_part_url(const json_t *part);
bool tk_is_image_part(const json_t *part);

size_t tk_count_image_parts(const json_t *messages);

#endif
