/* A model's files, opened and checked: a GGUF file with its other parts, or a Hugging Face folder. */
#ifndef TK_CHECKPOINT_H
#define TK_CHECKPOINT_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "format/gguf.h"
#include "format/tensor.h"

typedef struct tk_checkpoint tk_checkpoint;

/* A checkpoint may have no tensors: a vocabulary-only GGUF, or a folder with only config.json or tokenizer.json. */
tk_status tk_checkpoint_open(const char *path, tk_checkpoint **out, tk_error *err);
void tk_checkpoint_destroy(tk_checkpoint *checkpoint);

const char *tk_checkpoint_path(const tk_checkpoint *checkpoint);
size_t tk_checkpoint_tensor_count(const tk_checkpoint *checkpoint);
const tk_tensor *tk_checkpoint_tensor(const tk_checkpoint *checkpoint, size_t index);
const tk_tensor *tk_checkpoint_find(const tk_checkpoint *checkpoint, const char *name); /* NULL if absent */

/* The metadata of a GGUF (of its first part, if split). NULL for a folder. */
const tk_gguf *tk_checkpoint_gguf(const tk_checkpoint *checkpoint);

/* A folder's side file, such as "config.json", without any byte-order mark. TK_NOT_FOUND if it is absent, and always
 * for a GGUF. The caller releases the result. JSON is an object, read as Python reads it: with NaN, Infinity and
 * integers of any size. */
tk_status tk_checkpoint_read_text(const tk_checkpoint *checkpoint, const char *name, tk_buffer *out, tk_error *err);
tk_status tk_checkpoint_read_json(const tk_checkpoint *checkpoint, const char *name, json_t **out, tk_error *err);

#endif
