/* The shaders, specialised and compiled when first wanted, through a cache on disk. */
#ifndef TK_VK_PIPELINES_H
#define TK_VK_PIPELINES_H

#include "base/log.h"
#include "base/progress.h"
#include "device/vulkan/gpu.h"
#include "device/vulkan/shaders/interface.h"
#include "file/tensor/tensor_type.h"

enum { TK_VK_PUSH_BYTES = 128 };

typedef enum {
    TK_VK_GEMV,
    TK_VK_GEMV_SUBGROUPS,
    TK_VK_GEMM_FLOAT,
    TK_VK_GEMM_INTEGER,
    TK_VK_GEMM_MATRIX,
    TK_VK_QUANTIZE,
    TK_VK_NORM,
    TK_VK_NORM_SUBGROUPS,
    TK_VK_COMBINE,
    TK_VK_MOVE,
    TK_VK_ROPE,
    TK_VK_KV_WRITE,
    TK_VK_ATTENTION,
    TK_VK_MERGE,
    TK_VK_SHADER_COUNT,
} tk_vk_shader;

/* The fields that a shader does not use are 0. */
typedef struct {
    tk_vk_shader shader;
    tk_type type;
    int rows, head_dim;
    uint32_t decoder; /* if not the type's own */
} tk_vk_variant;

/* False where the build's compiler was too old for it. */
bool tk_vk_shader_is_built(tk_vk_shader shader);
bool tk_vk_decodes(tk_type type);

typedef struct tk_vk_pipelines tk_vk_pipelines;

/* A cache that cannot be read or written is logged and done without. */
tk_status tk_vk_pipelines_create(const tk_vk_gpu *gpu, tk_log log, tk_vk_pipelines **out, tk_error *err);
void tk_vk_pipelines_save(tk_vk_pipelines *pipelines);
void tk_vk_pipelines_destroy(tk_vk_pipelines *pipelines);

/* Until it is set to NULL again, `progress` hears of each compilation, and of each report. A software driver compiles
 * within the first job, so a long wait makes one too. */
void tk_vk_pipelines_watch(tk_vk_pipelines *pipelines, const tk_progress *progress);
tk_status tk_vk_pipelines_report(const tk_vk_pipelines *pipelines, tk_error *err);

/* They all have this one: push constants and nothing else. */
VkPipelineLayout tk_vk_pipelines_layout(const tk_vk_pipelines *pipelines);

/* TK_UNSUPPORTED if the driver refuses it. */
tk_status tk_vk_pipeline(tk_vk_pipelines *pipelines, tk_vk_variant variant, VkPipeline *out, tk_error *err);

#endif
