#include "device/vulkan/pipelines.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/util.h"
#include "file/store/file.h"
#include "file/store/home.h"
#include "kernel/codebook/fields.h"

#define MOST_CACHE_BYTES (256 * TK_MIB)

#include "vulkan_shaders.inc"

static const struct {
    const uint32_t *code;
    size_t size_bytes;
    bool has_subgroups;
} shaders[TK_VK_SHADER_COUNT] = {
#define X(NAME, name, has_subgroups) {name##_words, sizeof name##_words, has_subgroups},
    TK_VK_EACH_SHADER(X)
#undef X
};

static const uint32_t decoders[TK_TYPE_COUNT] = {
    [TK_F32] = TK_VK_F32,    [TK_F16] = TK_VK_F16,     [TK_BF16] = TK_VK_BF16,     [TK_Q4_0] = TK_VK_Q4_0,
    [TK_Q4_1] = TK_VK_Q4_1,  [TK_Q5_0] = TK_VK_Q5_0,   [TK_Q5_1] = TK_VK_Q5_1,     [TK_Q8_0] = TK_VK_Q8_0,
    [TK_Q2_K] = TK_VK_Q2_K,  [TK_Q3_K] = TK_VK_Q3_K,   [TK_Q4_K] = TK_VK_Q4_K,     [TK_Q5_K] = TK_VK_Q5_K,
    [TK_Q6_K] = TK_VK_Q6_K,  [TK_AWQ32] = TK_VK_AWQ,   [TK_IQ4_NL] = TK_VK_IQ4_NL, [TK_IQ4_XS] = TK_VK_IQ4_XS,
    [TK_AWQ128] = TK_VK_AWQ, [TK_MXFP4] = TK_VK_MXFP4,
};

typedef struct {
    tk_vk_variant variant;
    VkPipeline handle;
} pipeline;

struct tk_vk_pipelines {
    const tk_vk_gpu *gpu;
    tk_log log;
    const tk_progress *progress;
    VkPipelineLayout layout;
    pipeline *all;
    size_t count, capacity;

    VkPipelineCache cache;
    tk_store_format format;
    char *path; /* NULL without a home folder */
    size_t stored_bytes;
};

static uint32_t decoder_of(tk_type type)
{
    return tk_type_has_codebook(type) ? TK_VK_CODEBOOK : decoders[type];
}

bool tk_vk_decodes(tk_type type)
{
    return decoder_of(type);
}

/* One file for each GPU, replaced when its driver or the shaders change. */
static void name_cache(tk_vk_pipelines *p)
{
    const VkPhysicalDeviceProperties *gpu = &p->gpu->adapter.properties;
    uint64_t fingerprint = XXH3_64bits_withSeed(gpu->pipelineCacheUUID, VK_UUID_SIZE, gpu->driverVersion);
    for (int i = 0; i < TK_VK_SHADER_COUNT; i++)
        fingerprint = XXH3_64bits_withSeed(shaders[i].code, shaders[i].size_bytes, fingerprint);
    p->format = (tk_store_format){"pipelines", 1, fingerprint};
    char name[64];
    tk_error unused;
    snprintf(name, sizeof name, "vulkan/%04" PRIx32 "-%04" PRIx32 ".pipelines", gpu->vendorID, gpu->deviceID);
    if (tk_home_path(name, &p->path, &unused) != TK_OK) p->path = NULL;
}

/* Drivers trust what they are given, so nothing is passed on before its checksum holds. */
static void *read_cache(tk_vk_pipelines *p)
{
    tk_store_reader *reader = NULL;
    tk_error err;
    tk_stored found = p->path ? tk_store_reader_create(p->path, &p->format, &reader, &err) : TK_STORED_ABSENT;
    const uint64_t size_bytes = found == TK_STORED_OK ? tk_store_reader_left_bytes(reader) : 0;
    void *data = size_bytes && size_bytes <= MOST_CACHE_BYTES ? tk_malloc(size_bytes) : NULL;
    if (data) found = tk_store_reader_read(reader, data, size_bytes, &err);
    tk_store_reader_destroy(reader);
    if (data && found == TK_STORED_OK) p->stored_bytes = size_bytes;
    if (found != TK_STORED_OK && found != TK_STORED_ABSENT && found != TK_STORED_OTHER_FINGERPRINT)
        tk_log_line(&p->log, err.message);
    return data;
}

void tk_vk_pipelines_save(tk_vk_pipelines *p)
{
    const tk_vk_gpu *gpu = p->gpu;
    size_t size_bytes = 0;
    if (!p->path || gpu->vk.GetPipelineCacheData(gpu->device, p->cache, &size_bytes, NULL) != VK_SUCCESS) return;
    void *data = size_bytes > p->stored_bytes && size_bytes <= MOST_CACHE_BYTES ? tk_malloc(size_bytes) : NULL;
    if (data && gpu->vk.GetPipelineCacheData(gpu->device, p->cache, &size_bytes, data) == VK_SUCCESS) {
        tk_store_writer *writer = NULL;
        tk_error err;
        if (tk_store_writer_create(p->path, &p->format, &writer, &err) != TK_OK ||
            tk_store_writer_append(writer, data, size_bytes, &err) != TK_OK ||
            tk_store_writer_commit(writer, &err) != TK_OK) {
            tk_fail_within(&err, TK_IO, "the compiled shaders are not kept");
            tk_log_line(&p->log, err.message);
        }
        tk_store_writer_destroy(writer);
        p->stored_bytes = size_bytes;
    }
    tk_free(data);
}

tk_status tk_vk_pipelines_create(const tk_vk_gpu *gpu, tk_log log, tk_vk_pipelines **out, tk_error *err)
{
    *out = NULL;
    tk_vk_pipelines *p = tk_calloc(1, sizeof *p);
    if (!p) return tk_fail_memory(err, "starting the GPU");
    p->gpu = gpu;
    p->log = log;
    name_cache(p);
    void *data = read_cache(p);
    const VkPipelineCacheCreateInfo cache = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                             .initialDataSize = p->stored_bytes, .pInitialData = data};
    VkResult result = gpu->vk.CreatePipelineCache(gpu->device, &cache, NULL, &p->cache);
    if (result != VK_SUCCESS) p->cache = VK_NULL_HANDLE; /* a failure leaves it undefined */
    tk_free(data);

    const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, TK_VK_PUSH_BYTES};
    const VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                               .pushConstantRangeCount = 1, .pPushConstantRanges = &range};
    if (result == VK_SUCCESS) result = gpu->vk.CreatePipelineLayout(gpu->device, &layout, NULL, &p->layout);
    if (result == VK_SUCCESS) {
        *out = p;
    } else {
        p->layout = VK_NULL_HANDLE;
        tk_vk_pipelines_destroy(p);
    }
    return tk_vk_status(result, "starting the GPU", err);
}

void tk_vk_pipelines_destroy(tk_vk_pipelines *p)
{
    if (!p) return;
    const tk_vk_gpu *gpu = p->gpu;
    if (!gpu->is_stuck) {
        for (size_t i = 0; i < p->count; i++) gpu->vk.DestroyPipeline(gpu->device, p->all[i].handle, NULL);
        gpu->vk.DestroyPipelineLayout(gpu->device, p->layout, NULL);
        gpu->vk.DestroyPipelineCache(gpu->device, p->cache, NULL);
    }
    tk_free(p->all);
    tk_free(p->path);
    tk_free(p);
}

void tk_vk_pipelines_watch(tk_vk_pipelines *pipelines, const tk_progress *progress)
{
    pipelines->progress = progress;
}

tk_status tk_vk_pipelines_report(const tk_vk_pipelines *pipelines, tk_error *err)
{
    char what[64];
    snprintf(what, sizeof what, "the GPU's shaders (%zu so far)", pipelines->count);
    return tk_progress_report(pipelines->progress, what, 0, 0) ? TK_OK : tk_fail(err, TK_CANCELLED, "cancelled");
}

VkPipelineLayout tk_vk_pipelines_layout(const tk_vk_pipelines *pipelines)
{
    return pipelines->layout;
}

static VkResult compile(const tk_vk_pipelines *p, tk_vk_variant variant, VkShaderModule module, VkPipeline *out)
{
    const tk_vk_adapter *adapter = &p->gpu->adapter;
    uint32_t constants[TK_VK_CONSTANT_COUNT] = {
        [TK_VK_SUBGROUP] = adapter->subgroup_size,
        [TK_VK_ROWS] = (uint32_t)variant.rows,
        [TK_VK_HEAD_DIM] = (uint32_t)variant.head_dim,
        [TK_VK_DECODER] = decoder_of(variant.type),
        [TK_VK_BLOCK_INPUTS] = (uint32_t)tk_type_describe(variant.type).block_inputs,
        [TK_VK_BLOCK_BYTES] = (uint32_t)tk_type_describe(variant.type).block_bytes,
        [TK_VK_BLOCK_HEAD_BYTES] = (uint32_t)tk_head_bytes(variant.type),
        [TK_VK_BLOCK_WORDS_AT] = (uint32_t)tk_layout_of(variant.type).words_at,
        [TK_VK_FRAGMENT_M] = adapter->fragment_m,
        [TK_VK_FRAGMENT_N] = adapter->fragment_n,
        [TK_VK_FRAGMENT_K] = adapter->fragment_k,
        [TK_VK_FLUSHES_HALVES] = (uint32_t)variant.flushes_halves,
        [TK_VK_SUB_BLOCK] = (uint32_t)tk_layout_of(variant.type).sub_block,
        [TK_VK_UNIT] = tk_float_bits(tk_codebook_unit(variant.type)),
    };
    const tk_codebook_fields fields = tk_fields_of(variant.type);
    _Static_assert(sizeof fields == (TK_VK_CONSTANT_COUNT - TK_VK_ENTRIES_IN_RUN) * sizeof *constants, "one for each");
    memcpy(constants + TK_VK_ENTRIES_IN_RUN, &fields, sizeof fields);
    VkSpecializationMapEntry entries[TK_VK_CONSTANT_COUNT];
    for (uint32_t i = 0; i < TK_VK_CONSTANT_COUNT; i++)
        entries[i] = (VkSpecializationMapEntry){i, i * sizeof *constants, sizeof *constants};
    const VkSpecializationInfo specialisation = {TK_VK_CONSTANT_COUNT, entries, sizeof constants, constants};

    const bool has_subgroups = shaders[variant.shader].has_subgroups;
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT size = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT, NULL, adapter->subgroup_size};
    const VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, has_subgroups ? &size : NULL,
                  has_subgroups ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT : 0,
                  VK_SHADER_STAGE_COMPUTE_BIT, module, "main", &specialisation},
        .layout = p->layout,
    };
    return p->gpu->vk.CreateComputePipelines(p->gpu->device, p->cache, 1, &info, NULL, out);
}

/* GLSL has no way to ask for subnormal halves, and not every driver may be asked. So SPIR-V's capability and execution
 * mode are put in here, after the header and after the entry point. */
static size_t ask_for_subnormals(const uint32_t *code, size_t size_bytes, uint32_t *out)
{
    enum { HEADER_WORDS = 5, ENTRY_POINT = 15, EXECUTION_MODE = 16, CAPABILITY = 17 };
    enum { CAN_PRESERVE = 4464, PRESERVE = 4459 };
    const uint32_t *entry = code + HEADER_WORDS;
    while ((*entry & 0xffff) != ENTRY_POINT) entry += *entry >> 16;
    const uint32_t capability[] = {2 << 16 | CAPABILITY, CAN_PRESERVE};
    const uint32_t mode[] = {4 << 16 | EXECUTION_MODE, entry[2], PRESERVE, 16};
    const size_t header_bytes = HEADER_WORDS * sizeof *code, cut_bytes = (entry - code + (*entry >> 16)) * sizeof *code;
    uint8_t *end = mempcpy(out, code, header_bytes);
    end = mempcpy(end, capability, sizeof capability);
    end = mempcpy(end, code + HEADER_WORDS, cut_bytes - header_bytes);
    end = mempcpy(end, mode, sizeof mode);
    end = mempcpy(end, code + cut_bytes / sizeof *code, size_bytes - cut_bytes);
    return (size_t)(end - (uint8_t *)out);
}

static VkResult create_module(const tk_vk_gpu *gpu, tk_vk_shader shader, VkShaderModule *out)
{
    enum { ADDED_BYTES = 24 };
    VkShaderModuleCreateInfo source = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                       .codeSize = shaders[shader].size_bytes, .pCode = shaders[shader].code};
    uint32_t *changed = NULL;
    if (gpu->adapter.can_preserve_subnormals) {
        changed = tk_malloc(source.codeSize + ADDED_BYTES);
        if (!changed) return VK_ERROR_OUT_OF_HOST_MEMORY;
        source.codeSize = ask_for_subnormals(source.pCode, source.codeSize, changed);
        source.pCode = changed;
    }
    const VkResult result = gpu->vk.CreateShaderModule(gpu->device, &source, NULL, out);
    tk_free(changed);
    return result;
}

const tk_vk_variant *tk_vk_pipelines_variant(const tk_vk_pipelines *pipelines, size_t index)
{
    return index < pipelines->count ? &pipelines->all[index].variant : NULL;
}

tk_status tk_vk_pipeline(tk_vk_pipelines *p, tk_vk_variant variant, VkPipeline *out, tk_error *err)
{
    for (size_t i = 0; i < p->count; i++)
        if (memcmp(&p->all[i].variant, &variant, sizeof variant) == 0) {
            *out = p->all[i].handle;
            return TK_OK;
        }
    TK_TRY(tk_vk_pipelines_report(p, err));
    if (!tk_reserve(&p->all, &p->capacity, p->count + 1, sizeof *p->all))
        return tk_fail_memory(err, "compiling a shader");
    const tk_vk_gpu *gpu = p->gpu;
    VkShaderModule module;
    TK_TRY(tk_vk_status(create_module(gpu, variant.shader, &module), "compiling a shader", err));
    const VkResult result = compile(p, variant, module, out);
    gpu->vk.DestroyShaderModule(gpu->device, module, NULL);
    if (result == VK_SUCCESS) p->all[p->count++] = (pipeline){variant, *out};
    const tk_status status = tk_vk_status(result, "compiling a shader", err);
    return status == TK_IO ? TK_UNSUPPORTED : status;
}
