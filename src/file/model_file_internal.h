/* What the two ways of opening a model file share. */
#ifndef TK_MODEL_FILE_INTERNAL_H
#define TK_MODEL_FILE_INTERNAL_H

#include "file/model_file.h"
#include "file/regular_file.h"
#include "file/tensor/tensor_table.h"

struct tk_model_file {
    char *path; /* the folder, or the GGUF's first part */
    tk_gguf *gguf;
    tk_regular_file *inputs; /* the files that hold tensors */
    size_t input_count;
    tk_tensor_table table;

    /* In a preview, these stand in for the disk. */
    const char *preview_folder;
    const tk_file_preview *previews;
    size_t preview_count;
};

/* As tk_regular_file_open(), for any of the model's files. */
tk_status tk_model_file_open_input(const tk_model_file *model_file, const char *path, tk_regular_file *out,
                                   tk_error *err);

/* Makes room for that many inputs, if the process may have that many files open. Call once. */
tk_status tk_model_file_reserve_inputs(tk_model_file *model_file, size_t count, tk_error *err);

/* Each fills an empty model file. `weights_name` is the safetensors file that the user named, or NULL. */
tk_status tk_model_file_fill_from_gguf(tk_model_file *model_file, const char *path, tk_error *err);
tk_status tk_model_file_fill_from_folder(tk_model_file *model_file, const char *folder, const char *weights_name,
                                         tk_error *err);

#endif
