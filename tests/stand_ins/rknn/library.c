/* The library's functions. Structures are read and written at the offsets that Rockchip's headers give them. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

enum {
    INFO_TYPE = 12,
    INFO_B_LAYOUT = 16,
    INFO_B_QUANT = 18,
    INFO_AC_LAYOUT = 20,
    INFO_AC_QUANT = 22,
    INFO_DOMAIN = 24,
    INFO_REST = 28,
    INFO_BYTES = 64,
    ATTR_N_DIMS = 256,
    ATTR_DIMS = 260,
    ATTR_SIZE = 324,
    ATTR_TYPE = 328,
    ATTR_BYTES = 332,
    MEM_FD = 16,
    MEM_OFFSET = 20,
    MEM_SIZE = 24,
    MEM_FLAGS = 28,
    MEM_BYTES = 40,
    MOST_SHAPES = 16,
    FILES_OF_CONTEXT = 2,
    LINE_BYTES = 64,
};

#define DOMAIN_BYTES ((uint64_t)4 << 30)

typedef struct buffer {
    uint8_t descriptor[MEM_BYTES];
    struct buffer *next;
    struct buffer *whole; /* itself, unless it was imported */
    uint64_t context;
    int domain, fd, n_imports;
    size_t offset, size;
    uint8_t *host, *device; /* of the whole */
    uint8_t *is_written;    /* for each line of the whole: the device has written it since it was last moved */
} buffer;

typedef struct context {
    struct context *next;
    uint64_t handle;
    int domain, core; /* the second is -1 until a mask is set */
    int32_t k, n, heights[MOST_SHAPES];
    int n_shapes, m; /* the second is 0 until a shape is set */
    int files[FILES_OF_CONTEXT];
    buffer *bound[3];
    bool is_dynamic, is_running;
} context;

static context *contexts;
static buffer *buffers;
static uint64_t last_handle, domain_used[16];

static int32_t get32(const void *base, size_t at)
{
    int32_t value;
    memcpy(&value, (const uint8_t *)base + at, sizeof value);
    return value;
}

static int16_t get16(const void *base, size_t at)
{
    int16_t value;
    memcpy(&value, (const uint8_t *)base + at, sizeof value);
    return value;
}

static void put32(void *base, size_t at, size_t value)
{
    memcpy((uint8_t *)base + at, &(uint32_t){(uint32_t)value}, sizeof(uint32_t));
}

static void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory) abort();
    return memory;
}

static bool plays(const char *chip)
{
    const char *name = getenv("RKNN_STAND_IN_CHIP");
    return name && strcmp(name, chip) == 0;
}

/* ---- Handles */

static bool other_domain_runs(int domain)
{
    for (const context *c = contexts; c; c = c->next)
        if (c->is_running && c->domain != domain) return true;
    return false;
}

static context *context_of(uint64_t handle)
{
    context *found = contexts;
    while (found && found->handle != handle) found = found->next;
    if (!found) breach("a context that does not exist");
    if (found && found->is_running) breach("two threads in one context");
    return found && !found->is_running ? found : NULL;
}

static buffer *buffer_of(const context *user, const void *descriptor)
{
    buffer *found = buffers;
    while (found && (const void *)found->descriptor != descriptor) found = found->next;
    if (!found) breach("a buffer that does not exist");
    if (found && found->domain != user->domain) breach("a buffer of another domain");
    return found && found->domain == user->domain ? found : NULL;
}

/* ---- Contexts */

static void describe(int operand, int m, int k, int n, bool as_rk3566, uint8_t attr[ATTR_BYTES])
{
    const int group = as_rk3566 ? 8 : 16, tile = as_rk3566 ? 16 : 32;
    const int dims[3][4] = {{k / group, m, group}, {n / tile, k / 32, tile, 32}, {n / 4, m, 4}};
    const size_t sizes[3] = {(size_t)m * k, (size_t)k * n, (size_t)m * n * 4};
    memset(attr, 0, ATTR_BYTES);
    attr[0] = (uint8_t) "ABC"[operand];
    put32(attr, ATTR_N_DIMS, operand == 1 ? 4 : 3);
    memcpy(attr + ATTR_DIMS, dims[operand], sizeof dims[operand]);
    put32(attr, ATTR_SIZE, sizes[operand]);
    put32(attr, ATTR_TYPE, operand == 2 ? 6 : 2);
}

static int check_creation(const uint8_t *info, int n_shapes, const int32_t (*shapes)[3])
{
    static const uint8_t zeros[INFO_BYTES];
    if (get32(info, INFO_TYPE) != 2 || get16(info, INFO_B_LAYOUT) != 1 || get16(info, INFO_AC_LAYOUT) != 1)
        return breach("only 8-bit matmuls in the native layouts are played");
    if (get16(info, INFO_B_QUANT) || get16(info, INFO_AC_QUANT) ||
        memcmp(info + INFO_REST, zeros, INFO_BYTES - INFO_REST) != 0)
        return breach("quantisation settings or reserved bytes are not zero");
    if (other_domain_runs(-1)) return breach("a context is made during a run, which is reported to spoil the run");
    if (get32(info, INFO_DOMAIN) < 0 || get32(info, INFO_DOMAIN) > 15) return breach("no such domain");
    if (n_shapes < 1 || n_shapes > MOST_SHAPES) return breach("%d shapes", n_shapes);
    for (int i = 0; i < n_shapes; i++) {
        const int m = shapes[i][0], k = shapes[i][1], n = shapes[i][2];
        if (m < 1 || k < 1 || n < 1 || k % 32 || n % 32 || k > 10240) return breach("the shape %d, %d, %d", m, k, n);
        if (k != shapes[0][1] || n != shapes[0][2]) return breach("shapes that differ in K or N");
    }
    return 0;
}

static void close_files(const context *c)
{
    for (int i = 0; i < FILES_OF_CONTEXT; i++)
        if (c->files[i] >= 0) close(c->files[i]);
}

static int create(bool is_dynamic, uint64_t *out, const void *info, int n_shapes, const int32_t (*shapes)[3],
                  uint8_t (*attrs)[3][ATTR_BYTES])
{
    const fault_kind fault = enter(is_dynamic ? "matmul_create_dynamic_shape" : "matmul_create");
    const int result = result_of(fault) ? result_of(fault) : check_creation(info, n_shapes, shapes);
    if (result) return leave(result);
    context made = {contexts,
                    ++last_handle,
                    get32(info, INFO_DOMAIN),
                    -1,
                    shapes[0][1],
                    shapes[0][2],
                    .n_shapes = n_shapes,
                    .m = is_dynamic ? 0 : shapes[0][0],
                    .is_dynamic = is_dynamic};
    bool has_files = true;
    for (int i = 0; i < FILES_OF_CONTEXT; i++) {
        made.files[i] = open("/dev/null", O_RDONLY | O_CLOEXEC);
        has_files &= made.files[i] >= 0;
    }
    if (!has_files) {
        close_files(&made);
        return leave(breach("out of file descriptors, after which the real library is reported to crash"));
    }
    for (int i = 0; i < n_shapes; i++) {
        made.heights[i] = shapes[i][0];
        for (int operand = 0; operand < 3; operand++)
            describe(operand, shapes[i][0], made.k, made.n, fault == TILES, attrs[i][operand]);
    }
    contexts = memcpy(allocate(sizeof made), &made, sizeof made);
    *out = made.handle;
    report.live++;
    report.contexts_made++;
    return leave(0);
}

EXPORTED int rknn_matmul_create_dynamic_shape(uint64_t *out, const void *info, int n_shapes, const int32_t (*shapes)[3],
                                              uint8_t (*attrs)[3][ATTR_BYTES])
{
    return create(true, out, info, n_shapes, shapes, attrs);
}

/* The structure starts with M, K and N. */
EXPORTED int rknn_matmul_create(uint64_t *out, const void *info, uint8_t (*attrs)[3][ATTR_BYTES])
{
    const int32_t shape[1][3] = {{get32(info, 0), get32(info, 4), get32(info, 8)}};
    return create(false, out, info, 1, shape, attrs);
}

/* Destroying that is told to fail still destroys, since no caller could do anything about it. */
EXPORTED int rknn_matmul_destroy(uint64_t handle)
{
    const fault_kind fault = enter("matmul_destroy");
    context *c = context_of(handle), **link = &contexts;
    if (!c) return leave(-7);
    if (other_domain_runs(-1)) return leave(breach("a context is destroyed during a run"));
    for (const buffer *b = buffers; b; b = b->next)
        if (b->context == handle) return leave(breach("a context is destroyed before its buffers"));
    while (*link != c) link = &(*link)->next;
    *link = c->next;
    close_files(c);
    free(c);
    report.live--;
    return leave(result_of(fault));
}

EXPORTED int rknn_matmul_set_core_mask(uint64_t handle, int mask)
{
    const fault_kind fault = enter("matmul_set_core_mask");
    context *c = context_of(handle);
    if (!c || result_of(fault)) return leave(c ? result_of(fault) : -7);
    if (mask != 1 && mask != 2 && mask != 4) return leave(breach("the core mask %d", mask));
    c->core = mask / 2;
    return leave(0);
}

EXPORTED int rknn_matmul_set_dynamic_shape(uint64_t handle, const int32_t shape[3])
{
    const fault_kind fault = enter("matmul_set_dynamic_shape");
    context *c = context_of(handle);
    if (!c || result_of(fault)) return leave(c ? result_of(fault) : -7);
    for (int i = 0; c->is_dynamic && i < c->n_shapes; i++) {
        if (shape[0] != c->heights[i] || shape[1] != c->k || shape[2] != c->n) continue;
        c->m = shape[0];
        c->bound[0] = c->bound[2] = NULL;
        return leave(0);
    }
    return leave(breach("a shape that was not declared"));
}

/* ---- Buffers */

static void *add_buffer(const context *c, buffer *whole, int fd, size_t offset, size_t size, uint8_t *host)
{
    buffer *b = allocate(sizeof *b);
    *b = (buffer){{0}, buffers,          whole ? whole : b, c->handle,   c->domain,
                  fd,  .offset = offset, .size = size,      .host = host};
    memcpy(b->descriptor, &host, sizeof host);
    put32(b->descriptor, MEM_FD, (size_t)fd);
    put32(b->descriptor, MEM_OFFSET, offset);
    put32(b->descriptor, MEM_SIZE, size);
    put32(b->descriptor, MEM_FLAGS, whole ? 2 : 1);
    report.live++;
    return buffers = b;
}

static void *no_buffer(int reason)
{
    if (reason == EMFILE) breach("out of file descriptors, after which the real library is reported to crash");
    leave(0);
    errno = reason;
    return NULL;
}

EXPORTED void *rknn_create_mem(uint64_t handle, uint32_t size)
{
    const fault_kind fault = enter("create_mem");
    const context *c = context_of(handle);
    if (!c || !size || result_of(fault) || domain_used[c->domain] + size > DOMAIN_BYTES) return no_buffer(ENOMEM);
    const int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return no_buffer(errno);
    buffer *b = add_buffer(c, NULL, fd, 0, size, memset(allocate(size), 0x5a, size));
    b->device = memset(allocate(size), 0xc3, size);
    b->is_written = allocate(size / LINE_BYTES + 1);
    domain_used[c->domain] += size;
    leave(0);
    return b->descriptor;
}

static int check_import(const context *c, const buffer *whole, const void *mapping, size_t size, int32_t offset)
{
    if (!whole) return breach("a file descriptor that is no buffer's");
    if (whole->domain != c->domain) return breach("an import from another domain");
    if (mapping != whole->host) return breach("an address that is not the start of the mapping");
    if (offset < 0 || offset % 64 || (size_t)offset + size > whole->size) return breach("an import out of bounds");
    return 0;
}

EXPORTED void *rknn_create_mem_from_fd(uint64_t handle, int32_t fd, void *mapping, uint32_t size, int32_t offset)
{
    const fault_kind fault = enter("create_mem_from_fd");
    const context *c = context_of(handle);
    buffer *whole = buffers;
    while (whole && (whole->fd != fd || whole->whole != whole)) whole = whole->next;
    if (!c || check_import(c, whole, mapping, size, offset) || result_of(fault)) return no_buffer(ENOMEM);
    const int own_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (own_fd < 0) return no_buffer(errno);
    buffer *b = add_buffer(c, whole, own_fd, (size_t)offset, size, whole->host);
    b->device = whole->device;
    b->is_written = whole->is_written;
    whole->n_imports++;
    leave(0);
    return b->descriptor;
}

EXPORTED int rknn_destroy_mem(uint64_t handle, const void *descriptor)
{
    const fault_kind fault = enter("destroy_mem");
    const context *c = context_of(handle);
    buffer *b = c ? buffer_of(c, descriptor) : NULL, **link = &buffers;
    if (!b) return leave(-5);
    if (b->context != handle) return leave(breach("a buffer is destroyed through another context than its own"));
    if (b->n_imports) return leave(breach("a buffer is destroyed before the parts imported from it"));
    for (context *user = contexts; user; user = user->next)
        for (int operand = 0; operand < 3; operand++)
            if (user->bound[operand] == b) user->bound[operand] = NULL;
    while (*link != b) link = &(*link)->next;
    *link = b->next;
    if (b->whole == b) {
        domain_used[b->domain] -= b->size;
        free(b->host);
        free(b->device);
        free(b->is_written);
    } else {
        b->whole->n_imports--;
    }
    close(b->fd);
    free(b);
    report.live--;
    return leave(result_of(fault));
}

EXPORTED int rknn_mem_sync(uint64_t handle, const void *descriptor, int direction)
{
    const fault_kind fault = enter("mem_sync");
    const context *c = context_of(handle);
    const buffer *b = c ? buffer_of(c, descriptor) : NULL;
    if (!b || result_of(fault)) return leave(b ? result_of(fault) : -5);
    if (direction < 1 || direction > 3) return leave(breach("the sync mode %d", direction));
    if (b->whole != b) return leave(0);
    if (direction & 1) memcpy(b->device, b->host, b->size);
    if (direction & 2) memcpy(b->host, b->device, b->size);
    memset(b->is_written, false, b->size / LINE_BYTES + 1);
    return leave(0);
}

/* The CPU gets the lines that the device has written, and the device gets the others. */
EXPORTED void rknn_stand_in_flush(const void *start, size_t size)
{
    lock();
    const buffer *b = buffers;
    while (b && (b->whole != b || (uintptr_t)start - (uintptr_t)b->host >= b->size)) b = b->next;
    const size_t begin = b ? (size_t)((const uint8_t *)start - b->host) : 0;
    const bool is_inside = b && begin + size <= b->size;
    if (!is_inside) breach("a flush outside the buffers");
    for (size_t line = begin / LINE_BYTES; is_inside && !has_fault(UNFLUSHED) && line * LINE_BYTES < begin + size;
         line++) {
        const size_t at = line * LINE_BYTES, length = b->size - at < LINE_BYTES ? b->size - at : LINE_BYTES;
        if (b->is_written[line])
            memcpy(b->host + at, b->device + at, length);
        else
            memcpy(b->device + at, b->host + at, length);
        b->is_written[line] = false;
    }
    leave(0);
}

/* ---- Running */

EXPORTED int rknn_matmul_set_io_mem(uint64_t handle, const void *descriptor, const uint8_t attr[ATTR_BYTES])
{
    const fault_kind fault = enter("matmul_set_io_mem");
    context *c = context_of(handle);
    buffer *b = c ? buffer_of(c, descriptor) : NULL;
    if (!b || result_of(fault)) return leave(b ? result_of(fault) : -5);
    if (!c->m) return leave(breach("binding before a shape is set"));
    const int operand = attr[0] == 'A' ? 0 : attr[0] == 'B' ? 1 : 2;
    uint8_t wanted[ATTR_BYTES];
    describe(operand, c->m, c->k, c->n, false, wanted);
    if (memcmp(attr, wanted, ATTR_BYTES) != 0) return leave(breach("the attributes of another shape"));
    if (b->size < (uint32_t)get32(attr, ATTR_SIZE)) return leave(breach("a buffer that is too small"));
    if (fault != STALE || operand != 1 || !c->bound[1]) c->bound[operand] = b;
    return leave(0);
}

static int check_run(const context *c)
{
    if (!c->bound[0] || !c->bound[1] || !c->bound[2]) return breach("a run with an operand that is not bound");
    if (c->core < 0) return breach("a run on whichever core is free");
    if (c->core == 2 && (plays("rk3576") || plays("rk3583"))) return -1;
    if (other_domain_runs(c->domain)) return breach("runs in two domains at once");
    for (const context *other = contexts; other; other = other->next)
        if (other->is_running && other->core == c->core) return breach("two runs on one core");
    return 0;
}

static void *on_device(const context *c, int operand)
{
    return c->bound[operand]->device + c->bound[operand]->offset;
}

static void write_results(const buffer *c, const int32_t *sums, size_t size)
{
    size_t offset = c->offset;
    for (const buffer *b = buffers; b && has_fault(CROSSED); b = b->next)
        if (b->whole == c->whole && b->whole != b && b->size >= size) offset = b->offset;
    memcpy(c->device + offset, sums, size);
    memset(c->is_written + offset / LINE_BYTES, true, size / LINE_BYTES);
}

/* The product is computed without the lock, so that runs overlap as the cores' do. */
EXPORTED int rknn_matmul_run(uint64_t handle)
{
    const fault_kind fault = enter("matmul_run");
    context *c = context_of(handle);
    const int result = !c ? -7 : result_of(fault) ? result_of(fault) : check_run(c);
    if (result || fault == GARBAGE) return leave(result);
    const size_t m = (size_t)c->m, k = (size_t)c->k, n = (size_t)c->n;
    const int8_t *weights = on_device(c, 1);
    const bool is_zero = !weights[0] && memcmp(weights, weights + 1, k * n - 1) == 0; /* as calibration's are */
    int16_t *a = allocate(is_zero ? 1 : (m + n) * k * sizeof *a);
    int32_t *sums = allocate(m * n * sizeof *sums);
    if (!is_zero) {
        unpack_a(on_device(c, 0), c->m, c->k, a);
        unpack_b(weights, c->k, c->n, plays("rk3576") ? 4096 : 8192, a + m * k);
    }
    c->is_running = true;
    leave(0);

    sched_yield(); /* so that the other threads meet a run even on one core */
    if (!is_zero) multiply(a, a + m * k, c->m, c->k, c->n, sums);
    if (fault == SLIP) sums[m * n * 2 / 3]++;

    lock();
    c->is_running = false;
    if (c->bound[2])
        write_results(c->bound[2], sums, m * n * sizeof *sums);
    else
        breach("C was destroyed during a run");
    report.runs[c->core]++;
    report.rows += c->m;
    report.domains_run |= 1U << c->domain;
    free(a);
    free(sums);
    return leave(0);
}
