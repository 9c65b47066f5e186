/* The NPU with its kernel loaded, and a program for each shape of matrix. One context serves them all. */
#ifndef TK_XDNA_NPU_H
#define TK_XDNA_NPU_H

#include "device/xdna/kernel_file.h"
#include "device/xdna/node.h"
#include "device/xdna/shape.h"

typedef struct tk_xdna_program {
    tk_xdna_shape shape;
    tk_xdna_buffer streams[TK_XDNA_MOST_BANDS]; /* for jobs of one band, and of two */
    struct tk_xdna_program *next;
} tk_xdna_program;

/* Start from {0}. */
typedef struct {
    tk_xdna_node node;
    tk_xdna_kernel kernel;
    char description[160]; /* the node's, and which kernel it is */
    tk_xdna_program *programs;
} tk_xdna_npu;

/* Opens the node and reads the kernel's file, which is quick. It is to be closed after a failure too. */
tk_status tk_xdna_npu_open(tk_xdna_npu *npu, tk_error *err);
void tk_xdna_npu_close(tk_xdna_npu *npu);

/* Loads the kernel. `needed_bytes` is all that the NPU will take, for the message if the system refuses some. */
tk_status tk_xdna_npu_start(tk_xdna_npu *npu, size_t needed_bytes, tk_error *err);

/* The shape's program, or NULL if it has none yet. */
const tk_xdna_program *tk_xdna_program_find(const tk_xdna_npu *npu, tk_xdna_shape shape);

/* Finds the shape's program or makes it. The NPU owns it. */
tk_status tk_xdna_program_for(tk_xdna_npu *npu, tk_xdna_shape shape, const tk_xdna_program **out, tk_error *err);

/* Runs a job of 512 or 1,024 rows on inputs, weights and outputs. The CPU may then read the outputs. It flushes the
 * inputs too, but the caller must have flushed the weights, and anything that it wrote where the outputs go. */
tk_status tk_xdna_multiply(tk_xdna_npu *npu, const tk_xdna_program *program, int m, const tk_xdna_operand operands[3],
                           tk_error *err);

#endif
