/* An open amdxdna device node: its heap, buffers, contexts and commands. One thread uses it at a time. */
#ifndef TK_XDNA_NODE_H
#define TK_XDNA_NODE_H

#include <stdbool.h>

#include "base/error.h"
#include "device/xdna/abi.h"

enum { TK_XDNA_MAX_CONTEXTS = 16 };

/* Start from {0}. */
typedef struct {
    uint32_t handle;
    tk_xdna_buffer_type type;
    uint8_t *memory;
    uint64_t address; /* the NPU's */
    size_t size_bytes;
} tk_xdna_buffer;

/* The array of cores, set up for one K. */
typedef struct {
    uint32_t handle, syncobj;
    tk_xdna_buffer array;
} tk_xdna_context;

/* Start from {.fd = -1}. */
typedef struct {
    int fd;
    char description[128];
    size_t needed_bytes; /* in all, for the message if the system refuses some */
    tk_xdna_buffer heap, command;
    tk_xdna_context contexts[TK_XDNA_MAX_CONTEXTS];
    int n_contexts;
} tk_xdna_node;

/* Opens the first NPU that can run the kernels, and describes it. TK_NOT_FOUND if this machine has none of AMD's. The
 * node is to be closed after a failure too. */
tk_status tk_xdna_open(tk_xdna_node *node, tk_error *err);
void tk_xdna_close(tk_xdna_node *node);

/* What a buffer of this size takes of the host's memory, and what the node itself does once it is started. */
size_t tk_xdna_buffer_bytes(size_t size_bytes);
size_t tk_xdna_own_bytes(void);

/* Comes before buffers and contexts. */
tk_status tk_xdna_start(tk_xdna_node *node, size_t needed_bytes, tk_error *err);

/* Its content is undefined. It is to be destroyed after a failure too. */
tk_status tk_xdna_buffer_create(tk_xdna_node *node, tk_xdna_buffer_type type, size_t size_bytes, tk_xdna_buffer *out,
                                tk_error *err);
void tk_xdna_buffer_destroy(tk_xdna_node *node, tk_xdna_buffer *buffer);

/* The NPU does not see the CPU's caches. This follows the CPU's writes, and precedes its reads. */
tk_status tk_xdna_flush(tk_xdna_node *node, const tk_xdna_buffer *buffer, size_t offset, size_t size_bytes,
                        tk_error *err);

/* A flushed copy of `data` in the heap. */
tk_status tk_xdna_upload(tk_xdna_node *node, const void *data, size_t size_bytes, tk_xdna_buffer *out, tk_error *err);

/* `array` is the content of a PDI file. The node owns the context. */
tk_status tk_xdna_context_create(tk_xdna_node *node, const void *array, size_t size_bytes, const tk_xdna_context **out,
                                 tk_error *err);

/* Ends the contexts. After a failed run, the NPU may write to its buffers until then. */
void tk_xdna_stop(tk_xdna_node *node);

typedef struct {
    const tk_xdna_buffer *buffer;
    size_t offset;
} tk_xdna_operand;

/* Runs an instruction stream on inputs, weights and outputs, and waits for it under a time-out. */
tk_status tk_xdna_run(tk_xdna_node *node, const tk_xdna_context *context, const tk_xdna_buffer *instructions,
                      const tk_xdna_operand operands[3], tk_error *err);

#endif
