/* What the RKNN device's files share.
 *
 * A matmul takes three tasks. The CPU's threads quantise its input into the staging buffer, the NPU multiplies, and the
 * CPU's threads scale the sums into the host's rows. Meanwhile the NPU is free for another micro-batch. It reads and
 * writes only its own buffers, so one that hangs can harm nothing. */
#ifndef TK_RKNN_INTERNAL_H
#define TK_RKNN_INTERNAL_H

#include "device/driver.h"
#include "device/rknn/convert.h"
#include "device/rknn/npu.h"
#include "device/rknn/selection.h"
#include "device/thread.h"

typedef struct {
    bool rotates;
    tk_rknn_method method; /* the first to try */
    size_t domain_bytes, cache_bytes;
} tk_rknn_settings;

tk_status tk_rknn_settings_read(tk_rknn_settings *out, tk_error *err);

typedef struct {
    tk_rknn_memory *codes;
    float *scales;
} tk_rknn_copy;

typedef struct {
    tk_device device;
    tk_driver_start start;
    tk_rknn_settings settings;
    tk_device_profile estimate;
    tk_rknn_rotation rotation;
    tk_rknn_npu *npu;
    tk_device_thread *thread;

    tk_status selection_status;
    tk_error selection_error;
    tk_rknn_selection selection;

    const tk_host *host;
    tk_rknn_copy *copies; /* one for each operation */
    struct {
        tk_rknn_memory *a, *c;
    } staging[TK_RKNN_DOMAINS];
    float *row_scales; /* for each row of the workspace */
    uint8_t *scratch;  /* scratch_bytes for each of the host's threads */
    size_t scratch_bytes;
} tk_rknn;

tk_status tk_rknn_device_create(const tk_driver_start *start, const tk_rknn_settings *settings,
                                const tk_device_profile *estimate, tk_device **out, tk_error *err);

/* A thread's scratch memory for requantising: a row as the file has it, that row as floats, then convert.h's. */
static inline size_t tk_rknn_requantizing_bytes(int k)
{
    return 2 * (size_t)k * sizeof(float) + tk_rknn_scratch_bytes(k);
}

/* Fills `copies` for the operations that are kept, from disk or else from the host's weights. */
tk_status tk_rknn_load_weights(tk_rknn *self, tk_error *err);

tk_status tk_rknn_self_test(const tk_driver_start *start, tk_error *err);
extern const tk_check tk_rknn_checks[];

#endif
