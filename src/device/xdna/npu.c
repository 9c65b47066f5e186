#include "device/xdna/npu.h"

#include <stdio.h>

#include "base/memory.h"
#include "device/xdna/blocks.h"
#include "device/xdna/stream.h"

tk_status tk_xdna_npu_open(tk_xdna_npu *npu, tk_error *err)
{
    npu->node.fd = -1;
    TK_TRY(tk_xdna_open(&npu->node, err));
    TK_TRY(tk_xdna_kernel_read(&npu->kernel, err));
    snprintf(npu->description, sizeof npu->description, "%s, kernel %.8s", npu->node.description, npu->kernel.sha256);
    return TK_OK;
}

void tk_xdna_npu_close(tk_xdna_npu *npu)
{
    tk_xdna_stop(&npu->node);
    while (npu->programs) {
        tk_xdna_program *program = npu->programs;
        npu->programs = program->next;
        for (int i = 0; i < TK_XDNA_MOST_BANDS; i++) tk_xdna_buffer_destroy(&npu->node, &program->streams[i]);
        tk_free(program);
    }
    tk_xdna_close(&npu->node);
    tk_xdna_kernel_free(&npu->kernel);
}

tk_status tk_xdna_npu_start(tk_xdna_npu *npu, size_t needed_bytes, tk_error *err)
{
    const tk_xdna_kernel *kernel = &npu->kernel;
    TK_TRY(tk_xdna_start(&npu->node, needed_bytes, err));
    return tk_xdna_configure_array(&npu->node, kernel->pdi, kernel->pdi_bytes, kernel->operations_per_cycle, err);
}

const tk_xdna_program *tk_xdna_program_find(const tk_xdna_npu *npu, tk_xdna_shape shape)
{
    const tk_xdna_program *program = npu->programs;
    while (program && (program->shape.k != shape.k || program->shape.n != shape.n)) program = program->next;
    return program;
}

tk_status tk_xdna_program_for(tk_xdna_npu *npu, tk_xdna_shape shape, const tk_xdna_program **out, tk_error *err)
{
    *out = tk_xdna_program_find(npu, shape);
    if (*out) return TK_OK;
    tk_xdna_program *program = tk_malloc(sizeof *program);
    if (!program) return tk_fail_memory(err, "starting the NPU");
    *program = (tk_xdna_program){.shape = shape, .next = npu->programs};
    *out = npu->programs = program;
    for (int i = 0; i < TK_XDNA_MOST_BANDS; i++) {
        tk_xdna_stream stream;
        tk_xdna_stream_make(i + 1, shape, &stream);
        TK_TRY(
            tk_xdna_upload(&npu->node, stream.words, stream.n_words * sizeof *stream.words, &program->streams[i], err));
    }
    return TK_OK;
}

tk_status tk_xdna_multiply(tk_xdna_npu *npu, const tk_xdna_program *program, int m, const tk_xdna_operand operands[3],
                           tk_error *err)
{
    tk_xdna_node *node = &npu->node;
    node->flush(tk_xdna_memory_of(operands[0]), tk_xdna_block_bytes(m, program->shape.k));
    TK_TRY(tk_xdna_run(node, &program->streams[m / TK_XDNA_BAND_ROWS - 1], operands, err));
    node->flush(tk_xdna_memory_of(operands[2]), tk_xdna_output_bytes(m, program->shape.n));
    return TK_OK;
}
