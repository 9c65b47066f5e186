#include "device/vulkan/adapter.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/util.h"
#include "device/vulkan/shaders/interface.h"
#include "file/store/home.h"

enum { MOST_GPUS = 16, MOST_FAMILIES = 16, MOST_FRAGMENTS = 128, SHARED_BYTES = 32768 };
enum { VENDOR_AMD = 0x1002, VENDOR_ARM = 0x13b5, VENDOR_INTEL = 0x8086 };

/* VK_KHR_cooperative_matrix, which Debian 12's headers predate. */
#define MATRIX_EXTENSION "VK_KHR_cooperative_matrix"
enum { MATRIX_FEATURES = 1000506000, MATRIX_PROPERTIES = 1000506001, HALF = 0, FLOAT = 1, SUBGROUP_SCOPE = 3 };

typedef struct {
    int32_t type;
    void *pNext;
    VkBool32 is_supported, is_robust;
} matrix_features;

typedef struct {
    int32_t type;
    void *pNext;
    uint32_t m, n, k;
    int32_t a, b, c, result;
    VkBool32 saturates;
    int32_t scope;
} matrix_fragment;

typedef VkResult VKAPI_PTR list_fragments(VkPhysicalDevice device, uint32_t *count, matrix_fragment *fragments);

static const struct {
    const char *name, *extension;
} abilities[] = {
    {"matrices", MATRIX_EXTENSION},
    {"integer-dot", VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME},
    {"subgroups", VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME},
    {"import", VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME},
    {"coherence", NULL},
    {"sharing", NULL},
    {"subnormals", NULL},
};

const char *tk_vk_ability_name(unsigned ability)
{
    return abilities[__builtin_ctz(ability)].name;
}

int tk_vk_memory_type(const tk_vk_adapter *adapter, uint32_t allowed, VkMemoryPropertyFlags flags)
{
    for (uint32_t i = 0; i < adapter->memory.memoryTypeCount; i++)
        if (allowed >> i & 1 && (adapter->memory.memoryTypes[i].propertyFlags & flags) == flags) return (int)i;
    return -1;
}

/* Puts a struct into another's chain of extensions. */
#define CHAIN(head, link) ((link).pNext = (head).pNext, (head).pNext = &(link))

/* One chain serves to ask and to enable. */
typedef struct {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups;
    VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot;
    matrix_features matrices;
} features;

static void link_features(features *f, unsigned wanted)
{
    *f = (features){
        .core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
        .v11.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
        .v12.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .subgroups.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT,
        .dot.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR,
        .matrices.type = MATRIX_FEATURES,
    };
    CHAIN(f->core, f->v11);
    CHAIN(f->core, f->v12);
    if (wanted & TK_VK_SUBGROUPS) CHAIN(f->core, f->subgroups);
    if (wanted & TK_VK_INTEGER_DOT) CHAIN(f->core, f->dot);
    if (wanted & TK_VK_MATRICES) CHAIN(f->core, f->matrices);
}

/* The extensions that only tell something. */
typedef struct {
    bool budget, device_file;
} telling;

/* Starts the abilities off as those whose extensions the driver lists. */
static tk_status list_extensions(const tk_vk_api *vk, tk_vk_adapter *a, telling *tells, tk_error *err)
{
    uint32_t count = 0;
    vk->EnumerateDeviceExtensionProperties(a->handle, NULL, &count, NULL);
    VkExtensionProperties *all = tk_calloc(count, sizeof *all);
    if (!all) return tk_fail_memory(err, "looking for a GPU");
    vk->EnumerateDeviceExtensionProperties(a->handle, NULL, &count, all);
    for (const VkExtensionProperties *each = all; each < all + count; each++) {
        tells->budget |= strcmp(each->extensionName, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME) == 0;
        tells->device_file |= strcmp(each->extensionName, VK_EXT_PHYSICAL_DEVICE_DRM_EXTENSION_NAME) == 0;
        for (size_t i = 0; i < TK_COUNT(abilities); i++)
            if (abilities[i].extension && strcmp(each->extensionName, abilities[i].extension) == 0)
                a->abilities |= 1U << i;
    }
    tk_free(all);
    return TK_OK;
}

static void keep_if(tk_vk_adapter *a, unsigned ability, bool holds)
{
    if (!holds) a->abilities &= ~ability;
}

/* The largest product of halves into floats that suits fragments.glsl. */
static bool choose_fragment(const tk_vk_api *vk, tk_vk_adapter *a)
{
    list_fragments *list =
        (list_fragments *)vk->GetInstanceProcAddr(vk->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    matrix_fragment all[MOST_FRAGMENTS];
    uint32_t count = MOST_FRAGMENTS;
    for (uint32_t i = 0; i < count; i++) all[i] = (matrix_fragment){.type = MATRIX_PROPERTIES};
    if (!list || list(a->handle, &count, all) < VK_SUCCESS) return false;
    for (const matrix_fragment *f = all; f < all + count; f++) {
        if (f->a != HALF || f->b != HALF || f->c != FLOAT || f->result != FLOAT || f->scope != SUBGROUP_SCOPE) continue;
        if ((f->m != 8 && f->m != 16) || (f->n != 8 && f->n != 16) || (f->k != 8 && f->k != 16)) continue;
        if (16 / f->m * (64 / f->n) * a->subgroup_size < TK_VK_THREADS || a->subgroup_size > 2 * f->n) continue;
        if (f->m * f->n * f->k <= a->fragment_m * a->fragment_n * a->fragment_k) continue;
        a->fragment_m = f->m;
        a->fragment_n = f->n;
        a->fragment_k = f->k;
    }
    return a->fragment_m;
}

/* Some drivers list cooperative matrices that are slower than other arithmetic. Intel's do before Xe2, whose subgroups
 * start at 16. AMD's own do before RDNA3, which also brought dot products of mixed signs. */
static bool has_fast_matrices(const tk_vk_adapter *a, VkDriverId driver, uint32_t least_subgroup, bool mixes_signs)
{
    if (a->properties.vendorID == VENDOR_INTEL) return least_subgroup >= 16;
    return mixes_signs || (driver != VK_DRIVER_ID_AMD_PROPRIETARY && driver != VK_DRIVER_ID_AMD_OPEN_SOURCE);
}

static void survey_arithmetic(const tk_vk_api *vk, tk_vk_adapter *a, const features *f)
{
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceSubgroupProperties basic = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT};
    VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR dot = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR};
    VkPhysicalDeviceVulkan12Properties v12 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
    CHAIN(all, basic);
    CHAIN(all, v12);
    if (a->abilities & TK_VK_SUBGROUPS) CHAIN(all, sizes);
    if (a->abilities & TK_VK_INTEGER_DOT) CHAIN(all, dot);
    vk->GetPhysicalDeviceProperties2(a->handle, &all);

    const uint32_t preferred = a->properties.vendorID == VENDOR_INTEL ? 16 : 32; /* more lanes, fewer registers each */
    const VkSubgroupFeatureFlags operations = VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    a->subgroup_size = TK_MAX(sizes.minSubgroupSize, TK_MIN(preferred, sizes.maxSubgroupSize));
    keep_if(a, TK_VK_SUBGROUPS,
            f->subgroups.subgroupSizeControl && f->subgroups.computeFullSubgroups && a->subgroup_size >= 4 &&
                sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT &&
                (uint64_t)a->subgroup_size * sizes.maxComputeWorkgroupSubgroups >= TK_VK_THREADS &&
                (basic.supportedOperations & operations) == operations);
    /* A software driver accelerates nothing, and is there to test with. */
    keep_if(a, TK_VK_INTEGER_DOT,
            f->dot.shaderIntegerDotProduct && (dot.integerDotProduct4x8BitPackedSignedAccelerated || a->is_software));
    keep_if(a, TK_VK_MATRICES,
            a->abilities & TK_VK_SUBGROUPS && f->matrices.is_supported && f->v12.shaderFloat16 &&
                f->v12.vulkanMemoryModel &&
                has_fast_matrices(a, v12.driverID, sizes.minSubgroupSize,
                                  dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated) &&
                choose_fragment(vk, a));
    a->abilities |= TK_VK_SUBNORMALS;
    a->can_preserve_subnormals =
        v12.shaderDenormPreserveFloat16 && v12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
    snprintf(a->driver, sizeof a->driver, "%.40s %.80s", v12.driverName, v12.driverInfo);
}

/* Each thread keeps as many sums as its tile has rows, so its registers set the size. They are reasoned, not measured.
 * A software driver takes seconds to compile each large tile. */
static void choose_tiles(tk_vk_adapter *a)
{
    const uint32_t vendor = a->properties.vendorID;
    a->streamed_rows = a->is_software ? 2 : 8;
    a->tile_rows = a->is_software ? 16 : vendor == VENDOR_ARM ? 32 : 64;
    a->tall_rows = a->is_software || vendor == VENDOR_ARM || vendor == VENDOR_INTEL ? a->tile_rows : 2 * a->tile_rows;
}

static void survey_memory(const tk_vk_api *vk, tk_vk_adapter *a, telling tells)
{
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 memory = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                                .pNext = tells.budget ? &budget : NULL};
    vk->GetPhysicalDeviceMemoryProperties2(a->handle, &memory);
    a->memory = memory.memoryProperties;
    const int own = tk_vk_memory_type(a, ~0U, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    size_t heaps_bytes = 0;
    for (uint32_t heap = 0; heap < a->memory.memoryHeapCount; heap++) {
        const size_t free_bytes =
            tells.budget ? budget.heapBudget[heap] - TK_MIN(budget.heapUsage[heap], budget.heapBudget[heap])
                         : a->memory.memoryHeaps[heap].size;
        if (heap == a->memory.memoryTypes[TK_MAX(own, 0)].heapIndex) a->free_bytes = free_bytes;
        heaps_bytes += free_bytes;
    }

    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceVulkan11Properties v11 = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
    VkPhysicalDeviceDrmPropertiesEXT file = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRM_PROPERTIES_EXT};
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT imports = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
    CHAIN(all, v11);
    if (tells.device_file) CHAIN(all, file);
    if (a->abilities & TK_VK_IMPORTS) CHAIN(all, imports);
    vk->GetPhysicalDeviceProperties2(a->handle, &all);
    a->largest_bytes = TK_MIN(v11.maxMemoryAllocationSize, UINT32_MAX); /* shaders' offsets have 32 bits */
    char folder[80];
    snprintf(folder, sizeof folder, "/sys/dev/char/%d:%d/device", (int)file.renderMajor, (int)file.renderMinor);
    a->budget = tk_vk_budget_find(heaps_bytes, folder);

    const VkMemoryPropertyFlags cached = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    a->abilities |= TK_VK_SHARES_CONSTANTS | TK_VK_SHARES_ALL;
    keep_if(a, TK_VK_SHARES_CONSTANTS, !a->is_discrete && tk_vk_memory_type(a, ~0U, cached) >= 0);
    keep_if(a, TK_VK_SHARES_ALL, tk_vk_memory_type(a, ~0U, cached | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) >= 0);
    /* amdgpu walks every imported page at every submission. */
    keep_if(a, TK_VK_IMPORTS,
            a->properties.vendorID != VENDOR_AMD &&
                imports.minImportedHostPointerAlignment <= (size_t)sysconf(_SC_PAGESIZE));
}

/* A family without graphics runs beside the desktop's work, instead of queuing behind it. */
static bool choose_queue(const tk_vk_api *vk, tk_vk_adapter *a)
{
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    vk->GetPhysicalDeviceQueueFamilyProperties(a->handle, &count, families);
    bool found = false;
    for (uint32_t i = 0; i < count; i++) {
        const VkQueueFlags flags = families[i].queueFlags;
        if (!(flags & VK_QUEUE_COMPUTE_BIT) || (found && flags & VK_QUEUE_GRAPHICS_BIT)) continue;
        a->queue_family = i;
        a->timestamp_bits = families[i].timestampValidBits;
        found = true;
    }
    return found;
}

static tk_status take_away(tk_vk_adapter *a, const char *names, tk_error *err)
{
    for (const char *name = names ? names : ""; *(name += strspn(name, ", "));) {
        const size_t length = strcspn(name, ", ");
        size_t i = 0;
        while (i < TK_COUNT(abilities) && (strncmp(name, abilities[i].name, length) != 0 || abilities[i].name[length]))
            i++;
        if (i == TK_COUNT(abilities))
            return tk_fail(err, TK_UNSUPPORTED,
                           "TROIKA_VULKAN_WITHOUT has \"%.*s\": want matrices, integer-dot, subgroups, import, "
                           "coherence, sharing or subnormals",
                           (int)length, name);
        a->abilities &= ~(1U << i);
        name += length;
    }
    keep_if(a, TK_VK_MATRICES, a->abilities & TK_VK_SUBGROUPS);
    keep_if(a, TK_VK_SHARES_ALL, a->abilities & TK_VK_SHARES_CONSTANTS);
    keep_if(a, TK_VK_IMPORTS, a->abilities & TK_VK_SHARES_ALL);
    return TK_OK;
}

static tk_status survey(const tk_vk_api *vk, tk_vk_adapter *a, tk_error *err)
{
    const char *name = a->properties.deviceName;
    const uint32_t version = a->properties.apiVersion;
    if (version < VK_API_VERSION_1_2)
        return tk_fail(err, TK_UNSUPPORTED, "the driver of %s has Vulkan %u.%u, and troika needs 1.2", name,
                       VK_VERSION_MAJOR(version), VK_VERSION_MINOR(version));
    telling tells = {0};
    TK_TRY(list_extensions(vk, a, &tells, err));
    features f;
    link_features(&f, a->abilities);
    vk->GetPhysicalDeviceFeatures2(a->handle, &f.core);
    const char *lacking = !choose_queue(vk, a)                                             ? "a compute queue"
                          : !f.v12.bufferDeviceAddress                                     ? "buffer addresses"
                          : !f.v12.timelineSemaphore                                       ? "timeline semaphores"
                          : !f.v11.storageBuffer16BitAccess                                ? "16-bit storage"
                          : a->properties.limits.maxComputeSharedMemorySize < SHARED_BYTES ? "32 KiB of shared memory"
                                                                                           : NULL;
    if (lacking) return tk_fail(err, TK_UNSUPPORTED, "%s lacks %s", name, lacking);
    survey_arithmetic(vk, a, &f);
    choose_tiles(a);
    survey_memory(vk, a, tells);
    return take_away(a, tk_environment("TROIKA_VULKAN_WITHOUT"), err);
}

static int rank_of(const tk_vk_adapter *a)
{
    return a->is_discrete ? 3 : a->is_software ? 1 : 2;
}

tk_status tk_vk_adapter_choose(const tk_vk_api *vk, bool accepts_software, tk_vk_adapter *out, tk_error *err)
{
    VkPhysicalDevice handles[MOST_GPUS];
    uint32_t count = MOST_GPUS;
    if (vk->EnumeratePhysicalDevices(vk->instance, &count, handles) < VK_SUCCESS) count = 0;
    const char *wanted = tk_environment("TROIKA_GPU");
    tk_status status = wanted ? tk_fail(err, TK_UNSUPPORTED, "TROIKA_GPU is \"%s\", which is in no GPU's name", wanted)
                              : tk_fail(err, TK_NOT_FOUND, "no Vulkan driver finds a GPU");
    for (uint32_t i = 0; i < count; i++) {
        tk_vk_adapter a = {.handle = handles[i]};
        vk->GetPhysicalDeviceProperties(a.handle, &a.properties);
        a.is_discrete = a.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
        a.is_software = a.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
        if (wanted && !strcasestr(a.properties.deviceName, wanted)) continue;
        if (status == TK_OK && rank_of(&a) <= rank_of(out)) continue;
        if (a.is_software && !accepts_software) {
            if (status == TK_NOT_FOUND || wanted)
                status = tk_fail(err, TK_NOT_FOUND, "%s is a software driver, which only --devices cpu,gpu accepts",
                                 a.properties.deviceName);
            continue;
        }
        const tk_status surveyed = survey(vk, &a, err);
        if (surveyed == TK_OK) *out = a;
        if (status != TK_OK) status = surveyed;
    }
    return status;
}

tk_status tk_vk_adapter_start(const tk_vk_api *vk, const tk_vk_adapter *adapter, VkDevice *out, tk_error *err)
{
    features f;
    link_features(&f, adapter->abilities);
    f.v11.storageBuffer16BitAccess = f.v12.bufferDeviceAddress = f.v12.timelineSemaphore = VK_TRUE;
    f.subgroups.subgroupSizeControl = f.subgroups.computeFullSubgroups = VK_TRUE;
    f.dot.shaderIntegerDotProduct = f.matrices.is_supported = VK_TRUE;
    f.v12.shaderFloat16 = f.v12.vulkanMemoryModel = (adapter->abilities & TK_VK_MATRICES) != 0;

    const char *extensions[TK_COUNT(abilities)];
    uint32_t n_extensions = 0;
    for (size_t i = 0; i < TK_COUNT(abilities); i++)
        if (adapter->abilities >> i & 1 && abilities[i].extension) extensions[n_extensions++] = abilities[i].extension;
    const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = adapter->queue_family, .queueCount = 1,
                                           .pQueuePriorities = &(float){1}};
    const VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     &f.core,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queue,
                                     .enabledExtensionCount = n_extensions,
                                     .ppEnabledExtensionNames = extensions};
    VkDevice device;
    TK_TRY(tk_vk_status(vk->CreateDevice(adapter->handle, &info, NULL, &device), "starting the GPU", err));
    *out = device;
    return TK_OK;
}
