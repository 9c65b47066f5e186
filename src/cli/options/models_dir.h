/* --models-dir, for the commands that take it. */
#ifndef TK_MODELS_DIR_H
#define TK_MODELS_DIR_H

#include "cli/options/options.h"

#define TK_MODELS_DIR_OPTION(offset)                                       \
    {                                                                      \
        "--models-dir", "FOLDER", tk_option_text, offset,                  \
            .help = "also take this folder's GGUF files and model folders" \
    }

/* Fails unless the folder can be read. NULL passes. */
tk_status tk_models_dir_check(const char *path, tk_error *err);

#endif
