/* The NPU's kernel, which troika does not ship: an xclbin file, whose PDI configures the array of cores. */
#ifndef TK_XDNA_KERNEL_FILE_H
#define TK_XDNA_KERNEL_FILE_H

#include <stdint.h>

#include "base/buffer.h"
#include "base/util.h"

/* Later commits of that project have another binary under the same name, which needs other instruction streams. The
 * hash is the one that Nulifyer/llama-xdna-hybrid records for the file that it ran on Linux. */
#define TK_XDNA_KERNEL_URL                                                                           \
    "https://raw.githubusercontent.com/Cyronius/ggml-xdna/354ec568fa89254d3d96822e37c12d445222469c/" \
    "kernels/bfp16_gemm/prebuilt/bfp16_gemm.xclbin"
#define TK_XDNA_KERNEL_SHA256 "365d62e6ba52c26d3dd55d27129f0c122d42fee655c2467472522d3dbadd9fe7"
#define TK_XDNA_KERNEL_MOST_BYTES (16 * TK_MIB) /* it has about 200 KB */

enum { TK_XDNA_SHA256_DIGITS = 64 };

/* Start from {0}. */
typedef struct {
    tk_buffer file;
    char sha256[TK_XDNA_SHA256_DIGITS + 1];
    const uint8_t *pdi; /* within the file */
    size_t pdi_bytes;
    uint32_t operations_per_cycle; /* the driver picks a clock by it */
} tk_xdna_kernel;

/* Fills in the rest from `file`. The hash is set even if that is no such kernel. */
tk_status tk_xdna_kernel_parse(tk_xdna_kernel *kernel, tk_error *err);

/* Where `troika xdna fetch` stores it. The caller frees the path. */
tk_status tk_xdna_kernel_stored_path(char **path, tk_error *err);

/* Reads the file that TROIKA_XDNA_KERNEL names, or else the stored one. It is to be freed after a failure too. */
tk_status tk_xdna_kernel_read(tk_xdna_kernel *kernel, tk_error *err);
void tk_xdna_kernel_free(tk_xdna_kernel *kernel);

#endif
