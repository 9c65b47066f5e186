/* The files that the NPUs' devices read. An input's first byte says which it is: RKNN's stored weights, or else the
 * xclbin of the Ryzen AI's kernel. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "device/rknn/cache.h"
#include "device/xdna/kernel_file.h"
#include "file/store/file.h"
#include "support/fuzz.h"

static void make_folder(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), name);
    mkdir(path, 0700);
}

static void put(uint8_t *at, uint64_t value)
{
    memcpy(at, &value, sizeof value);
}

static void read_weights(const uint8_t *data, size_t size_bytes)
{
    enum { K = 544, N = 32 }; /* the seed's */
    static int8_t codes[K * N];
    float scales[N];
    uint8_t *file = memcpy(malloc(size_bytes), data, size_bytes);
    const uint8_t *body = data + TK_STORE_HEADER_BYTES;
    const size_t body_bytes = size_bytes - TK_STORE_HEADER_BYTES;
    put(file + 40, body_bytes);
    put(file + 48, XXH3_64bits(body, body_bytes));
    put(file + 56, XXH3_64bits(file, 56));
    make_folder("rknn");
    fuzz_file("rknn/0123456789abcdef.weights", file, size_bytes);
    free(file);

    setenv("TROIKA_HOME", fuzz_folder(), 1);
    tk_rknn_cache cache = tk_rknn_cache_open(sizeof codes, (tk_log){0});
    if (tk_rknn_cache_read(&cache, 0x0123456789abcdef, &(tk_rknn_weights){K, N, codes, scales})) {
        FUZZ_REQUIRE(body_bytes == sizeof codes + sizeof scales && memcmp(codes, body, sizeof codes) == 0);
        FUZZ_REQUIRE(memcmp((uint8_t *)scales, body + sizeof codes, sizeof scales) == 0);
    } else {
        FUZZ_REQUIRE(cache.has_met_damage);
    }
    tk_rknn_cache_close(&cache);
}

static void read_kernel(const uint8_t *data, size_t size_bytes)
{
    tk_error err = {0};
    tk_xdna_kernel kernel = {0};
    setenv("TROIKA_XDNA_KERNEL", fuzz_file("kernel.xclbin", data, size_bytes), 1);
    if (fuzz_accepted(tk_xdna_kernel_read(&kernel, &err), &err)) {
        const size_t offset = (size_t)(kernel.pdi - (const uint8_t *)kernel.file.data);
        FUZZ_REQUIRE(offset < size_bytes && kernel.pdi_bytes && kernel.pdi_bytes <= size_bytes - offset);
        FUZZ_REQUIRE(memcmp(kernel.pdi, data + offset, kernel.pdi_bytes) == 0);
    }
    tk_xdna_kernel_free(&kernel);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    if (size_bytes >= TK_STORE_HEADER_BYTES && data[0] == 't')
        read_weights(data, size_bytes);
    else
        read_kernel(data, size_bytes);
    return 0;
}
