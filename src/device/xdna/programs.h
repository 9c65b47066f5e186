/* The NPU with kernels loaded into it: a program for each shape of matrix, and a context for each array configuration.
 */
#ifndef TK_XDNA_PROGRAMS_H
#define TK_XDNA_PROGRAMS_H

#include "device/driver.h"
#include "device/xdna/manifest.h"
#include "device/xdna/node.h"

enum { TK_XDNA_MAX_PROGRAMS = 32 };

typedef struct {
    tk_xdna_shape shape;
    const char *array; /* its name in the manifest */
    const tk_xdna_context *context;
    tk_xdna_buffer streams[TK_XDNA_HEIGHTS]; /* the first is always there; another has no handle if it is not */
} tk_xdna_program;

typedef struct {
    tk_driver_start start;
    tk_xdna_manifest manifest;
    tk_xdna_node node;
    tk_xdna_program programs[TK_XDNA_MAX_PROGRAMS];
    int n_programs;
} tk_xdna_npu;

/* Opens the node and reads the manifest, which is quick. The rest needs the node started. It is to be closed after a
 * failure too. */
tk_status tk_xdna_npu_open(tk_xdna_npu *npu, tk_error *err);
void tk_xdna_npu_close(tk_xdna_npu *npu);

/* Packs a matrix into a new buffer, which is to be destroyed after a failure too. */
tk_status tk_xdna_load_weights(tk_xdna_npu *npu, const tk_packed *matrix, tk_xdna_shape shape, tk_xdna_buffer *out,
                               tk_error *err);

/* The program for a shape that the manifest has, with its kernels of up to `max_rows`. On the first call for a shape,
 * they are loaded and checked against the CPU. */
tk_status tk_xdna_program_for(tk_xdna_npu *npu, tk_xdna_shape shape, int max_rows, const tk_xdna_program **out,
                              tk_error *err);

#endif
