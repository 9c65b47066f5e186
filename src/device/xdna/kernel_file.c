#include "device/xdna/kernel_file.h"

#include <string.h>

#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <nettle/version.h>

#include "base/file.h"
#include "base/memory.h"
#include "device/xdna/shape.h"
#include "file/store/home.h"

/* Byte offsets in the structures of XRT's xclbin.h: axlf, axlf_section_header, aie_partition and aie_pdi. */
enum { SECTION_COUNT_AT = 448, SECTIONS_AT = 456 };
enum { SECTION_OFFSET_AT = 24, SECTION_SIZE_AT = 32, SECTION_HEADER_BYTES = 40, PARTITION_KIND = 32 };
enum { OPERATIONS_AT = 8, COLUMNS_AT = 32, PDI_COUNT_AT = 120, PDI_ENTRIES_AT = 124, PARTITION_BYTES = 184 };
enum { PDI_SIZE_AT = 16, PDI_OFFSET_AT = 20, PDI_ENTRY_BYTES = 96 };

typedef struct {
    const uint8_t *bytes;
    size_t size;
} span;

static uint64_t field(span from, size_t at, size_t size_bytes)
{
    uint64_t value = 0;
    memcpy(&value, from.bytes + at, size_bytes);
    return value;
}

static tk_status part_of(span whole, uint64_t offset, uint64_t size, const char *what, span *out, tk_error *err)
{
    *out = whole;
    if (offset > whole.size || size > whole.size - offset)
        return tk_fail(err, TK_INVALID, "it is cut short or damaged, in its %s", what);
    *out = (span){whole.bytes + offset, (size_t)size};
    return TK_OK;
}

static tk_status read_partition(span section, tk_xdna_kernel *kernel, tk_error *err)
{
    span header, entry, pdi;
    TK_TRY(part_of(section, 0, PARTITION_BYTES, "partition", &header, err));
    const unsigned columns = (unsigned)field(header, COLUMNS_AT, 2), n_pdis = (unsigned)field(header, PDI_COUNT_AT, 4);
    if (columns != TK_XDNA_COLUMNS || n_pdis != 1)
        return tk_fail(err, TK_INVALID, "it has %u PDIs for %u columns, and the kernel has 1 for %d", n_pdis, columns,
                       TK_XDNA_COLUMNS);
    TK_TRY(part_of(section, field(header, PDI_ENTRIES_AT, 4), PDI_ENTRY_BYTES, "list of PDIs", &entry, err));
    TK_TRY(part_of(section, field(entry, PDI_OFFSET_AT, 4), field(entry, PDI_SIZE_AT, 4), "PDI", &pdi, err));
    if (!pdi.size) return tk_fail(err, TK_INVALID, "its PDI is empty");
    kernel->pdi = pdi.bytes;
    kernel->pdi_bytes = pdi.size;
    kernel->operations_per_cycle = (uint32_t)field(header, OPERATIONS_AT, 4);
    return TK_OK;
}

static void hash(span file, char digits[TK_XDNA_SHA256_DIGITS + 1])
{
    struct sha256_ctx context;
    uint8_t sum[SHA256_DIGEST_SIZE];
    sha256_init(&context);
    sha256_update(&context, file.size, file.bytes);
#if NETTLE_VERSION_MAJOR >= 4
    sha256_digest(&context, sum);
#else
    sha256_digest(&context, sizeof sum, sum);
#endif
    base16_encode_update(digits, sizeof sum, sum);
    digits[TK_XDNA_SHA256_DIGITS] = '\0';
}

tk_status tk_xdna_kernel_parse(tk_xdna_kernel *kernel, tk_error *err)
{
    static const char magic[] = "xclbin2";
    const span file = {(const uint8_t *)tk_buffer_text(&kernel->file), kernel->file.size};
    hash(file, kernel->sha256);
    if (file.size < sizeof magic || memcmp(file.bytes, magic, sizeof magic) != 0)
        return tk_fail(err, TK_INVALID, "it is not an xclbin file");
    span header, sections, section;
    TK_TRY(part_of(file, 0, SECTIONS_AT, "header", &header, err));
    TK_TRY(part_of(file, SECTIONS_AT, field(header, SECTION_COUNT_AT, 4) * SECTION_HEADER_BYTES, "list of sections",
                   &sections, err));
    for (size_t at = 0; at < sections.size; at += SECTION_HEADER_BYTES) {
        if (field(sections, at, 4) != PARTITION_KIND) continue;
        TK_TRY(part_of(file, field(sections, at + SECTION_OFFSET_AT, 8), field(sections, at + SECTION_SIZE_AT, 8),
                       "partition", &section, err));
        return read_partition(section, kernel, err);
    }
    return tk_fail(err, TK_INVALID, "it holds no program for an NPU");
}

tk_status tk_xdna_kernel_stored_path(char **path, tk_error *err)
{
    return tk_home_path("xdna/bfp16_gemm.xclbin", path, err);
}

static tk_status read_from(const char *path, tk_xdna_kernel *kernel, tk_error *err)
{
    TK_TRY(tk_file_read(path, TK_XDNA_KERNEL_MOST_BYTES, &kernel->file, err));
    const tk_status status = tk_xdna_kernel_parse(kernel, err);
    return status == TK_OK ? TK_OK : tk_fail_within(err, status, "%s", path);
}

/* A failure is never TK_NOT_FOUND, which would mean that there is no NPU. */
tk_status tk_xdna_kernel_read(tk_xdna_kernel *kernel, tk_error *err)
{
    const char *named = tk_environment("TROIKA_XDNA_KERNEL");
    if (named)
        return read_from(named, kernel, err) == TK_OK ? TK_OK : tk_fail_within(err, TK_INVALID, "TROIKA_XDNA_KERNEL");
    char *path = NULL;
    tk_status status = tk_xdna_kernel_stored_path(&path, err);
    if (status == TK_OK) status = read_from(path, kernel, err);
    tk_free(path);
    if (status == TK_NOT_FOUND)
        return tk_fail(err, TK_UNSUPPORTED, "it needs its kernel, a file of 200 KB; get that with 'troika xdna fetch'");
    return status == TK_INVALID ? tk_fail(err, status, "%s; replace it with 'troika xdna fetch'", err->message)
                                : status;
}

void tk_xdna_kernel_free(tk_xdna_kernel *kernel)
{
    tk_buffer_free(&kernel->file);
    *kernel = (tk_xdna_kernel){0};
}
