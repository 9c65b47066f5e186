/* Opening the NPU, and putting weights into it. Both the programs and their self-test build on this. */
#include "device/xdna/programs.h"

tk_status tk_xdna_npu_open(tk_xdna_npu *npu, tk_error *err)
{
    npu->node.fd = -1;
    TK_TRY(tk_xdna_open(&npu->node, err));
    const tk_status status = tk_xdna_manifest_read(&npu->manifest, err);
    return status == TK_NOT_FOUND ? TK_UNSUPPORTED : status; /* the hardware is there */
}

void tk_xdna_npu_close(tk_xdna_npu *npu)
{
    tk_xdna_stop(&npu->node);
    for (int i = 0; i < npu->n_programs; i++)
        for (int height = 0; height < TK_XDNA_HEIGHTS; height++)
            tk_xdna_buffer_destroy(&npu->node, &npu->programs[i].streams[height]);
    tk_xdna_close(&npu->node);
    tk_xdna_manifest_free(&npu->manifest);
}

tk_status tk_xdna_load_weights(tk_xdna_npu *npu, const tk_packed *matrix, tk_xdna_shape shape, tk_xdna_buffer *out,
                               tk_error *err)
{
    TK_TRY(tk_xdna_buffer_create(&npu->node, TK_XDNA_SHARED, tk_xdna_weight_bytes(shape), out, err));
    TK_TRY(tk_xdna_pack(matrix, shape, out->memory, npu->start.cores, err));
    return tk_xdna_flush(&npu->node, out, 0, out->size_bytes, err);
}
