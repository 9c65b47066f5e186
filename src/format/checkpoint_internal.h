/* What the two ways of opening a checkpoint share. */
#ifndef TK_CHECKPOINT_INTERNAL_H
#define TK_CHECKPOINT_INTERNAL_H

#include "format/checkpoint.h"
#include "format/regular_file.h"
#include "format/tensor_table.h"

struct tk_checkpoint {
    char *path; /* the folder, or the GGUF's first part */
    tk_gguf *gguf;
    tk_regular_file *inputs; /* the files that hold tensors */
    size_t input_count;
    tk_tensor_table table;
};

/* Makes room for that many inputs, if the process may have that many files open. Call once. */
tk_status tk_checkpoint_reserve_inputs(tk_checkpoint *checkpoint, size_t count, tk_error *err);

/* Each fills an empty checkpoint. `weights_name` is the safetensors file that the user named, or NULL. */
tk_status tk_checkpoint_fill_from_gguf(tk_checkpoint *checkpoint, const char *path, tk_error *err);
tk_status tk_checkpoint_fill_from_folder(tk_checkpoint *checkpoint, const char *folder, const char *weights_name,
                                         tk_error *err);

#endif
