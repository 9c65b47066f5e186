#include "device/rknn/runtime.h"

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

#include "base/util.h"

#define LIBRARY "librknnrt.so"
#define LIBRARY_SOURCE "copy it to /usr/lib from rknpu2/runtime/Linux in github.com/airockchip/rknn-toolkit2"
#define OLDEST_DRIVER "0.9.6" /* the first that Rockchip says has IOMMU domains */

#define SYMBOL(name)                                   \
    {                                                  \
        "rknn_" #name, offsetof(tk_rknn_runtime, name) \
    }

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
    SYMBOL(matmul_create),
    SYMBOL(matmul_create_dynamic_shape),
    SYMBOL(matmul_set_dynamic_shape),
    SYMBOL(matmul_set_core_mask),
    SYMBOL(matmul_set_io_mem),
    SYMBOL(matmul_run),
    SYMBOL(matmul_destroy),
    SYMBOL(create_mem),
    SYMBOL(create_mem_from_fd),
    SYMBOL(destroy_mem),
    SYMBOL(mem_sync),
};

static tk_status bind_symbols(void *library, tk_rknn_runtime *runtime, tk_error *err)
{
    for (size_t i = 0; i < TK_COUNT(symbols); i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return tk_fail(err, TK_UNSUPPORTED, LIBRARY " is too old: it lacks %s, which 2.1.0 has; " LIBRARY_SOURCE,
                           symbols[i].name);
        memcpy((char *)runtime + symbols[i].offset, &address, sizeof address);
    }
    const void *of_stand_in = dlsym(library, "rknn_stand_in_flush");
    if (of_stand_in) memcpy(&runtime->flush, &of_stand_in, sizeof of_stand_in);
    return TK_OK;
}

tk_status tk_rknn_runtime_load(tk_rknn_runtime *out, tk_error *err)
{
    *out = (tk_rknn_runtime){.flush = tk_cache_flush, .found = tk_rockchip_npu_find()};
    out->chip = tk_rknn_chip_named(out->found.chip);
    const bool has_driver = out->found.driver_version[0];
    if (tk_rockchip_driver_is_before(&out->found, OLDEST_DRIVER))
        return tk_fail(err, TK_UNSUPPORTED,
                       "the rknpu driver is too old: it is %s, and " OLDEST_DRIVER " is needed; update the kernel",
                       out->found.driver_version);
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library && !has_driver) return tk_fail(err, TK_NOT_FOUND, "found no Rockchip NPU driver, nor " LIBRARY);
    if (!library) return tk_fail(err, TK_UNSUPPORTED, "cannot load " LIBRARY " (%s): " LIBRARY_SOURCE, dlerror());
    const tk_status status = bind_symbols(library, out, err);
    dlclose(library);
    return status;
}

static const char *meaning(int result)
{
    switch (result) {
    case TK_RKNN_TIMED_OUT: return ": the job timed out";
    case TK_RKNN_UNAVAILABLE: return ": the device is unavailable; this user may need the groups video and render";
    case TK_RKNN_NO_MEMORY: return ": out of memory for the NPU; try a lower --memory";
    case TK_RKNN_BAD_PARAMETER: return ": it refused a parameter";
    case TK_RKNN_DRIVER_MISMATCH: return ": the rknpu driver is too old for this " LIBRARY "; update the kernel";
    default: return "";
    }
}

tk_status tk_rknn_status(int result, const char *function, tk_error *err)
{
    return result >= 0 ? TK_OK : tk_fail(err, TK_IO, "rknn_%s gave %d%s", function, result, meaning(result));
}
