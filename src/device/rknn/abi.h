/* The part of librknnrt's binary interface that troika uses, as of its releases 2.1.0 to 2.3.2 on 64-bit Linux.
 * scripts/check_vendor_headers.py compares it with Rockchip's headers. */
#ifndef TK_RKNN_ABI_H
#define TK_RKNN_ABI_H

#include <stdint.h>

typedef uint64_t tk_rknn_context;

enum {
    TK_RKNN_INT8_TO_INT32 = 2, /* a type of matmul */
    TK_RKNN_NATIVE_LAYOUT = 1,
    TK_RKNN_TENSOR_INT8 = 2,
    TK_RKNN_TENSOR_INT32 = 6,
    TK_RKNN_FIRST_CORE = 1, /* a mask: the next cores have the next bits */
    TK_RKNN_SYNC_TO_DEVICE = 1,
    TK_RKNN_SYNC_FROM_DEVICE = 2,

    TK_RKNN_TIMED_OUT = -2,
    TK_RKNN_UNAVAILABLE = -3,
    TK_RKNN_NO_MEMORY = -4,
    TK_RKNN_BAD_PARAMETER = -5,
    TK_RKNN_DRIVER_MISMATCH = -10,
};

typedef struct {
    int32_t m, k, n;
    int32_t type;
    int16_t b_layout, b_quant_type, ac_layout, ac_quant_type;
    int32_t iommu_domain_id;
    int16_t group_size;
    int8_t reserved[34];
} tk_rknn_info;

typedef struct {
    int32_t m, k, n;
} tk_rknn_shape;

typedef struct {
    char name[256];
    uint32_t n_dims, dims[16];
    uint32_t size;
    int32_t type;
} tk_rknn_tensor;

/* C = A x B, where B is the weights. */
typedef struct {
    tk_rknn_tensor a, b, c;
} tk_rknn_tensors;

typedef struct {
    void *virt_addr;
    uint64_t phys_addr;
    int32_t fd, offset;
    uint32_t size, flags;
    void *priv_data;
} tk_rknn_memory;

#endif
