/* Reads a kernel's two files, and refuses those that are damaged or are for another shape.
 *
 * The NPU shares the process's address space, so a stream that is for a larger shape would write over troika's memory.
 * Its transfers are therefore traced before it is run. That catches mistakes and not malice: a PDI file is a program
 * that cannot be checked. */
#ifndef TK_XDNA_FILES_H
#define TK_XDNA_FILES_H

#include "base/buffer.h"
#include "device/xdna/tiles.h"

/* Each fills an empty buffer, which the caller frees after a failure too. Messages name the path. */
tk_status tk_xdna_read_array(const char *path, tk_buffer *out, tk_error *err);

/* `input_run` is how many inputs of a row it sends at a time, which the array must have been configured for. */
tk_status tk_xdna_read_instructions(const char *path, int m, tk_xdna_shape shape, tk_buffer *out, int *input_run,
                                    tk_error *err);

#endif
