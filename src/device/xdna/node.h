/* An open amdxdna device node: its heap, buffers, context and commands. One thread uses it at a time. */
#ifndef TK_XDNA_NODE_H
#define TK_XDNA_NODE_H

#include <stdbool.h>

#include "base/error.h"
#include "device/cache_flush.h"
#include "device/xdna/abi.h"

enum { TK_XDNA_ALIGNMENT = 64 }; /* of an operand: a cache line, so that flushing one touches no other */

/* Start from {0}. */
typedef struct {
    uint32_t handle;
    tk_xdna_buffer_type type;
    uint8_t *memory;
    uint64_t address; /* the NPU's */
    size_t size_bytes;
} tk_xdna_buffer;

/* Start from {.fd = -1}. */
typedef struct {
    int fd;
    char description[128];
    size_t needed_bytes;     /* in all, for the message if the system refuses some */
    tk_cache_flusher *flush; /* the NPU does not see the CPU's caches */
    tk_xdna_buffer heap, command, pdi;
    uint32_t context, syncobj;
    bool has_finished_a_job;
} tk_xdna_node;

/* Opens the first NPU that can run the kernel, and describes it. TK_NOT_FOUND if this machine has none of AMD's. The
 * node is to be closed after a failure too. */
tk_status tk_xdna_open(tk_xdna_node *node, tk_error *err);
void tk_xdna_close(tk_xdna_node *node);

/* What a buffer of this size takes of the host's memory, and what the node itself does once it is started. */
size_t tk_xdna_buffer_bytes(size_t size_bytes);
size_t tk_xdna_own_bytes(void);

/* Comes before buffers and the context. */
tk_status tk_xdna_start(tk_xdna_node *node, size_t needed_bytes, tk_error *err);

/* Its content is undefined, and must be flushed before the NPU reads or writes it. It is to be destroyed after a
 * failure too. */
tk_status tk_xdna_buffer_create(tk_xdna_node *node, tk_xdna_buffer_type type, size_t size_bytes, tk_xdna_buffer *out,
                                tk_error *err);
void tk_xdna_buffer_destroy(tk_xdna_node *node, tk_xdna_buffer *buffer);

/* A flushed copy of `data` in the heap. */
tk_status tk_xdna_upload(tk_xdna_node *node, const void *data, size_t size_bytes, tk_xdna_buffer *out, tk_error *err);

/* Makes the node's one context, in which the array of cores is configured by `pdi`. */
tk_status tk_xdna_configure_array(tk_xdna_node *node, const void *pdi, size_t size_bytes, uint32_t operations_per_cycle,
                                  tk_error *err);

/* Ends the context. After a failed run, the NPU may write to its buffers until then. */
void tk_xdna_stop(tk_xdna_node *node);

typedef struct {
    const tk_xdna_buffer *buffer;
    size_t offset;
} tk_xdna_operand;

static inline void *tk_xdna_memory_of(tk_xdna_operand operand)
{
    return operand.buffer->memory + operand.offset;
}

/* Runs an instruction stream on inputs, weights and outputs, and waits for it under a time-out. */
tk_status tk_xdna_run(tk_xdna_node *node, const tk_xdna_buffer *instructions, const tk_xdna_operand operands[3],
                      tk_error *err);

#endif
