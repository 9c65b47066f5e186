/* Rockchip's runtime library and kernel driver: finding them, and wording their failures. */
#ifndef TK_RKNN_RUNTIME_H
#define TK_RKNN_RUNTIME_H

#include "base/error.h"
#include "device/cache_flush.h"
#include "device/rknn/abi.h"
#include "device/rknn/chip.h"
#include "device/rockchip.h"

/* Each is the library's function of that name, with "rknn_" before it. An int below 0 is a failure. */
typedef struct {
    int (*matmul_create)(tk_rknn_context *out, tk_rknn_info *info, tk_rknn_tensors *tensors_out);
    int (*matmul_create_dynamic_shape)(tk_rknn_context *out, tk_rknn_info *info, int n_shapes, tk_rknn_shape *shapes,
                                       tk_rknn_tensors *tensors_out);
    int (*matmul_set_dynamic_shape)(tk_rknn_context context, tk_rknn_shape *shape);
    int (*matmul_set_core_mask)(tk_rknn_context context, int mask);
    int (*matmul_set_io_mem)(tk_rknn_context context, tk_rknn_memory *memory, tk_rknn_tensor *tensor);
    int (*matmul_run)(tk_rknn_context context);
    int (*matmul_destroy)(tk_rknn_context context);
    tk_rknn_memory *(*create_mem)(tk_rknn_context context, uint32_t size_bytes);
    tk_rknn_memory *(*create_mem_from_fd)(tk_rknn_context context, int32_t fd, void *mapping, uint32_t size_bytes,
                                          int32_t offset);
    int (*destroy_mem)(tk_rknn_context context, tk_rknn_memory *memory);
    int (*mem_sync)(tk_rknn_context context, tk_rknn_memory *memory, int direction);

    tk_cache_flusher *flush;
    tk_rockchip_npu found;
    const tk_rknn_chip *chip;
} tk_rknn_runtime;

/* Touches no hardware. TK_NOT_FOUND if there is neither a driver nor a library. The library is never unloaded, since a
 * thread may be stuck inside. */
tk_status tk_rknn_runtime_load(tk_rknn_runtime *out, tk_error *err);

/* What a call's result comes to. */
tk_status tk_rknn_status(int result, const char *function, tk_error *err);

#define TK_RKNN_CALL(runtime, err, function, ...) tk_rknn_status((runtime)->function(__VA_ARGS__), #function, err)

#endif
