/* A model's files, opened and checked: a GGUF file with its other parts, or a Hugging Face folder. */
#ifndef TK_MODEL_FILE_H
#define TK_MODEL_FILE_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "file/tensor/gguf.h"
#include "file/tensor/tensor.h"

typedef struct tk_model_file tk_model_file;

/* A model file may have no tensors: a vocabulary-only GGUF, or a folder with only config.json or tokenizer.json. */
tk_status tk_model_file_open(const char *path, tk_model_file **out, tk_error *err);

/* The start of a file that is not here yet. */
typedef struct {
    const char *name;      /* within the model's folder */
    const tk_buffer *head; /* the header of a file of tensors, or all of any other */
    uint64_t size_bytes;
} tk_file_preview;

/* Opens a model from its headers, so that it can be checked before it is downloaded. It has its settings, tokenizer and
 * shapes, but no weights to read. `files` are a GGUF's parts in order, or those of a folder, which messages call
 * `folder`. They outlive the result. */
tk_status tk_model_file_preview(const char *folder, const tk_file_preview *files, size_t count, tk_model_file **out,
                                tk_error *err);
bool tk_model_file_is_preview(const tk_model_file *model_file);

void tk_model_file_destroy(tk_model_file *model_file);

const char *tk_model_file_path(const tk_model_file *model_file);
size_t tk_model_file_tensor_count(const tk_model_file *model_file);
const tk_tensor *tk_model_file_tensor(const tk_model_file *model_file, size_t index);
const tk_tensor *tk_model_file_find(const tk_model_file *model_file, const char *name); /* NULL if absent */

/* The metadata of a GGUF (of its first part, if split). NULL for a folder. */
const tk_gguf *tk_model_file_gguf(const tk_model_file *model_file);

/* A folder's side file, such as "config.json", without any byte-order mark. TK_NOT_FOUND if it is absent, and always
 * for a GGUF. The caller releases the result. JSON is an object, read as Python reads it: with NaN, Infinity and
 * integers of any size. */
tk_status tk_model_file_read_text(const tk_model_file *model_file, const char *name, tk_buffer *out, tk_error *err);
tk_status tk_model_file_read_json(const tk_model_file *model_file, const char *name, json_t **out, tk_error *err);

#endif
