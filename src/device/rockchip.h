/* What /sys says about a Rockchip NPU, for RKNN and RKLLM alike. */
#ifndef TK_ROCKCHIP_H
#define TK_ROCKCHIP_H

#include <stdbool.h>

/* Each is empty where /sys does not say. */
typedef struct {
    char driver_version[16]; /* "0.9.8" */
    char chip[16];           /* "rk3576" */
} tk_rockchip_npu;

/* Tests put /sys under TROIKA_SYSTEM_ROOT. */
tk_rockchip_npu tk_rockchip_npu_find(void);

/* False if the version is unknown. */
bool tk_rockchip_driver_is_before(const tk_rockchip_npu *npu, const char *version);

#endif
