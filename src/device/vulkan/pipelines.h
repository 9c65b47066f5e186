/* The shaders, specialised and compiled when first wanted, through a cache on disk. */
#ifndef TK_VK_PIPELINES_H
#define TK_VK_PIPELINES_H

#include "base/log.h"
#include "base/progress.h"
#include "device/vulkan/gpu.h"
#include "device/vulkan/shaders/interface.h"
#include "file/tensor/tensor_type.h"

enum { TK_VK_PUSH_BYTES = 128 };

/* X(NAME, name, whether it uses subgroups). cmake/vulkan.cmake makes an array of words for each name. */
#define TK_VK_EACH_SHADER(X)                    \
    X(GEMV, gemv, false)                        \
    X(GEMV_SUBGROUPS, gemv_subgroups, true)     \
    X(GEMV_INTEGER, gemv_integer, true)         \
    X(GEMM_FLOAT, gemm_float, false)            \
    X(GEMM_INTEGER, gemm_integer, false)        \
    X(GEMM_MATRIX, gemm_matrix, true)           \
    X(QUANTIZE, quantize, false)                \
    X(HALVE, halve, false)                      \
    X(NORM, norm, false)                        \
    X(NORM_SUBGROUPS, norm_subgroups, true)     \
    X(COMBINE, combine, false)                  \
    X(MOVE, move, false)                        \
    X(ROPE, rope, false)                        \
    X(KV_WRITE, kv_write, false)                \
    X(KV_WRITE_Q8, kv_write_q8, false)          \
    X(ATTENTION, attention, false)              \
    X(ATTENTION_MATRIX, attention_matrix, true) \
    X(MERGE, merge, false)                      \
    X(ROUTE, route, false)                      \
    X(SORT, sort, false)                        \
    X(MIX, mix, false)                          \
    X(CONVOLVE, convolve, false)                \
    X(DELTA_INPUTS, delta_inputs, false)        \
    X(DELTA, delta, false)                      \
    X(DELTA_SUBGROUPS, delta_subgroups, true)

typedef enum {
#define X(NAME, name, has_subgroups) TK_VK_##NAME,
    TK_VK_EACH_SHADER(X)
#undef X
        TK_VK_SHADER_COUNT,
} tk_vk_shader;

/* The fields that a shader does not use are 0. */
typedef struct {
    tk_vk_shader shader;
    tk_type type; /* of weights, or of keys and values */
    int rows, head_dim;
    int flushes_halves;
} tk_vk_variant;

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

/* Those compiled so far, in that order; NULL past the end. */
const tk_vk_variant *tk_vk_pipelines_variant(const tk_vk_pipelines *pipelines, size_t index);

#endif
