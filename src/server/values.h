/* Building and writing the JSON of replies. As in Jansson, NULL stands for a value that memory did not allow. Every
 * function takes over the values that it is given and passes a NULL on, so calls nest without checks. */
#ifndef TK_VALUES_H
#define TK_VALUES_H

#include <jansson.h>

#include "base/buffer.h"
#include "text/tokenizer.h"

json_t *tk_with(json_t *object, const char *key, json_t *value);
json_t *tk_with_item(json_t *array, json_t *item);

json_t *tk_text_value(const tk_buffer *text);                      /* which is valid UTF-8 */
json_t *tk_repaired_value(const char *bytes, size_t size_bytes);   /* broken UTF-8 becomes U+FFFD */
json_t *tk_piece_value(const tk_tokenizer *tokenizer, int32_t id); /* repaired; empty for a negative id */
json_t *tk_piece_bytes_value(const tk_tokenizer *tokenizer, int32_t id);
json_t *tk_ids_value(const tk_tokens *tokens);
json_t *tk_parsed_value(const char *text, size_t size_bytes); /* NULL too if it is not JSON */
json_t *tk_time_value(int64_t unix_s);                        /* as in RFC 3339 */

bool tk_is_utf8(const char *bytes, size_t size_bytes);

/* On one line. NULL marks `out` as failed. */
void tk_write_json(tk_buffer *out, json_t *value);
void tk_write_json_line(tk_buffer *out, json_t *value);   /* with a newline after it */
void tk_write_event(tk_buffer *out, json_t *value);       /* as a server-sent event */
void tk_write_typed_event(tk_buffer *out, json_t *value); /* one that is named after its "type" */

#endif
