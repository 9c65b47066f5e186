/* The files that the NPUs' devices read. An input's first bytes say which it is: RKNN's stored weights, an XDNA
 * manifest, a PDI file whose text also names a kernel for the index, or else an instruction stream. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/util.h"
#include "device/rknn/cache.h"
#include "device/xdna/files.h"
#include "device/xdna/index.h"
#include "file/store/file.h"
#include "support/fuzz.h"

#define BUILD "_64x128x64_8c_bf16_int4AWQ_bf16"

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

/* What loading the kernels relies on. */
static void use_manifest(const tk_xdna_manifest *manifest)
{
    FUZZ_REQUIRE(manifest->count && *manifest->folder);
    for (const tk_xdna_kernel *kernel = manifest->kernels; kernel < manifest->kernels + manifest->count; kernel++) {
        const tk_xdna_shape shape = kernel->shape;
        FUZZ_REQUIRE(kernel->m == 256 || kernel->m == 512 || kernel->m == 1024);
        FUZZ_REQUIRE(shape.k > 0 && shape.k % 128 == 0 && shape.n > 0 && shape.n % 512 == 0);
        const tk_xdna_kernel *fit = tk_xdna_manifest_fit(manifest, shape.k - 127, shape.n - 511, kernel);
        FUZZ_REQUIRE(fit == tk_xdna_manifest_find(manifest, 256, shape));
        FUZZ_REQUIRE(fit && strcmp(fit->array, kernel->array) == 0 && kernel->instructions);
    }
}

static void read_manifest(const uint8_t *data, size_t size_bytes)
{
    tk_error err = {0};
    tk_xdna_manifest manifest = {0};
    setenv("TROIKA_XDNA_MANIFEST", fuzz_file("manifest.json", data, size_bytes), 1);
    if (fuzz_accepted(tk_xdna_manifest_read(&manifest, &err), &err)) use_manifest(&manifest);
    tk_xdna_manifest_free(&manifest);
}

/* Under whatever name, a sound stream may be listed only for its own shape. */
static void index_folder(const uint8_t *data, size_t size_bytes)
{
    enum { NAME_AT = 16 };
    char folder[PATH_MAX / 2], stream[PATH_MAX];
    make_folder("kernels");
    fuzz_file("kernels/final_256x128x512" BUILD ".pdi", data, size_bytes);
    snprintf(folder, sizeof folder, "%s/kernels", fuzz_folder());
    const size_t name_at = TK_MIN(size_bytes, NAME_AT);
    char name[128] = "";
    memcpy(name, data + name_at, TK_MIN(size_bytes - name_at, sizeof name - 1));
    snprintf(stream, sizeof stream, "%s/insts_%.*s" BUILD ".txt", folder, (int)strcspn(name, "/"), name);
    FUZZ_REQUIRE(symlink(TK_SOURCE_DIR "/tests/fixtures/xdna/insts_256x128x512" BUILD ".txt", stream) == 0);

    tk_error err = {0};
    tk_xdna_manifest manifest = {0};
    if (fuzz_accepted(tk_xdna_index(folder, &manifest, &(tk_xdna_refused){0}, &err), &err)) {
        FUZZ_REQUIRE(manifest.count == 1 && tk_xdna_manifest_find(&manifest, 256, (tk_xdna_shape){128, 512}));
        use_manifest(&manifest);
    }
    tk_xdna_manifest_free(&manifest);
    unlink(stream);
}

typedef struct {
    uint32_t words[8];
    uint64_t operand, offset_bytes;
} descriptor;

static uint64_t field(const uint8_t *bytes, size_t at, size_t size_bytes)
{
    uint64_t value = 0;
    memcpy(&value, bytes + at, size_bytes);
    return value;
}

/* Steps through a transfer as the DMA engine would, from the end of one run to the next. */
static void require_within(const descriptor *d, uint64_t repeats, uint64_t limit_bytes)
{
    enum { MOST_RUNS = 4096 };
    uint64_t strides[4];
    for (int i = 0; i < 4; i++) strides[i] = (d->words[3 + i] & 0xfffff) + 1;
    const uint64_t length = d->words[0], inner = d->words[3] >> 20 & 1023, middle = d->words[4] >> 20 & 1023;
    const uint64_t run = inner ? inner : length, runs = middle ? middle : length;
    const uint64_t iteration = TK_MIN((d->words[6] >> 26) + repeats - 1, d->words[6] >> 20 & 63);
    const uint64_t base = d->offset_bytes + d->words[1] + ((uint64_t)(d->words[2] & 0xffff) << 32);
    for (uint64_t i = 0; i * run < length && i < MOST_RUNS; i++) {
        const uint64_t word = (TK_MIN(run, length - i * run) - 1) * strides[0] + i % runs * strides[1] +
                              i / runs * strides[2] + iteration * strides[3];
        FUZZ_REQUIRE(base + 4 * (word + 1) <= limit_bytes);
    }
}

/* Reads a stream as the firmware does: by the header's count and each operation's own length. */
static void require_safe(const uint8_t *stream, size_t size_bytes, const uint64_t limits[3])
{
    descriptor descriptors[8][16] = {0};
    size_t at = 16;
    for (uint64_t left = field(stream, 8, 4); left; left--) {
        FUZZ_REQUIRE(at + 16 <= size_bytes);
        const uint8_t *op = stream + at;
        const uint64_t address = op[0] == 0x81 ? field(op, 24, 8) : field(op, 8, op[0] ? 4 : 8), column = address >> 25;
        FUZZ_REQUIRE(column < 8 || op[0] == 0x80 || op[0] == 0x03);
        descriptor *d = &descriptors[column % 8][(op[0] ? address >> 5 : field(op, 16, 4)) & 15];
        if (op[0] == 0x01) {
            *d = (descriptor){.operand = 3};
            memcpy(d->words, op + 16, sizeof d->words);
        } else if (op[0] == 0x81) {
            d->operand = field(op, 32, 8);
            d->offset_bytes += field(op, 40, 8);
        } else if (op[0] == 0x00) {
            const bool writes = (address >> 3 & 3) < 2;
            FUZZ_REQUIRE(d->operand < 3 && writes == (d->operand == 2));
            require_within(d, field(op, 18, 1) + 1, limits[d->operand]);
        }
        at += field(op, op[0] >= 0x80 ? 4 : op[0] == 0x01 ? 12 : op[0] == 0x00 ? 20 : 24, 4);
    }
    FUZZ_REQUIRE(at == size_bytes);
}

static void read_stream(const uint8_t *data, size_t size_bytes)
{
    static const tk_xdna_shape shapes[] = {{128, 512}, {256, 1024}};
    uint8_t *stream = memcpy(malloc(size_bytes + 1), data, size_bytes);
    if (size_bytes >= 16) memcpy(stream + 12, &(uint32_t){(uint32_t)size_bytes}, sizeof(uint32_t));
    const char *path = fuzz_file("stream", stream, size_bytes);
    for (const tk_xdna_shape *shape = shapes; shape < shapes + TK_COUNT(shapes); shape++) {
        const uint64_t k = (uint64_t)shape->k, n = (uint64_t)shape->n;
        tk_error err = {0};
        tk_buffer content = {0};
        if (fuzz_accepted(tk_xdna_read_instructions(path, 256, *shape, &content, &(int){0}, &err), &err))
            require_safe(stream, size_bytes, (uint64_t[]){256 * k * 2, k * n * 17 / 32, 256 * n * 2});
        tk_buffer_free(&content);
    }
    free(stream);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    const uint8_t first = size_bytes ? data[0] : 0;
    if (first == 't' && size_bytes >= TK_STORE_HEADER_BYTES)
        read_weights(data, size_bytes);
    else if (first == '{' || first == 0xef)
        read_manifest(data, size_bytes);
    else if (first == 0xdd)
        index_folder(data, size_bytes);
    else
        read_stream(data, size_bytes);
    return 0;
}
