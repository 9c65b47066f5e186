/* GGUF's numbering of tensor types, including those that troika does not run. */
#ifndef TK_GGUF_TYPE_H
#define TK_GGUF_TYPE_H

#include <stdint.h>

#include "file/tensor/tensor_type.h"

typedef struct {
    tk_type type;
    tk_type_info info; /* its name is NULL for a number that we do not know */
} tk_gguf_type;

/* The name of a type in Ollama's first gpt-oss files: MXFP4 in which a byte holds neighbouring weights. */
#define TK_PAIRED_MXFP4 "Ollama's MXFP4"

tk_gguf_type tk_gguf_type_describe(uint32_t number);

#endif
