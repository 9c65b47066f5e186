#include "device/xdna/node.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "device/xdna/tiles.h"

enum {
    MOST_NODES = 8,
    OPERATIONS_PER_CYCLE = 0x800, /* as the paper's code asks; the driver picks a clock by it */
    COMMAND_WORDS = 16,
    TRANSACTION = 3, /* the kind of instruction stream */
    PATIENCE_S = 3,  /* past the driver's own watchdog, of 2 s */
};

#define HEAP_BYTES (64 * TK_MIB) /* the one size that every driver takes; also its alignment */

static bool call(const tk_xdna_node *node, unsigned long request, void *argument)
{
    int result;
    do result = ioctl(node->fd, request, argument);
    while (result < 0 && errno == EINTR);
    return result == 0;
}

/* Words errno. troika locks no memory itself, but a driver may charge the pages that it pins to that limit. */
static tk_status refusal(const tk_xdna_node *node, const char *what, tk_error *err)
{
    const int code = errno;
    struct rlimit limit;
    if ((code == ENOMEM || code == EAGAIN || code == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur < node->needed_bytes)
        return tk_fail(err, TK_NO_MEMORY,
                       "the driver would not %s (%s): the NPU needs %zu MiB, and the limit on locked memory is %llu "
                       "KiB; raise it with 'ulimit -l %zu', or LimitMEMLOCK in a systemd unit",
                       what, strerror(code), TK_CEIL_DIV(node->needed_bytes, TK_MIB),
                       (unsigned long long)limit.rlim_cur / 1024, TK_CEIL_DIV(node->needed_bytes, TK_MIB) * 1024);
    return tk_fail(err, code == ENOMEM ? TK_NO_MEMORY : TK_IO, "the driver would not %s: %s", what, strerror(code));
}

static tk_status too_old(const char *lack, tk_error *err)
{
    return tk_fail(err, TK_UNSUPPORTED, "the amdxdna driver is too old: it %s; use that of Linux 6.14 or later", lack);
}

static bool query(const tk_xdna_node *node, uint32_t what, void *answer, uint32_t size_bytes)
{
    return call(node, TK_XDNA_QUERY, &(tk_xdna_query){what, size_bytes, (uintptr_t)answer});
}

static tk_status describe(tk_xdna_node *node, const tk_drm_version *driver, tk_error *err)
{
    tk_xdna_array array = {0};
    tk_xdna_firmware firmware = {0};
    if (!query(node, TK_XDNA_QUERY_ARRAY, &array, sizeof array) ||
        !query(node, TK_XDNA_QUERY_FIRMWARE, &firmware, sizeof firmware))
        return errno == EINVAL || errno == EOPNOTSUPP ? too_old("does not describe the NPU", err)
                                                      : refusal(node, "describe the NPU", err);
    if (array.columns != TK_XDNA_COLUMNS || array.cores.rows != TK_XDNA_CORE_ROWS)
        return tk_fail(err, TK_UNSUPPORTED,
                       "this XDNA NPU has %d columns of %d cores, and the kernels need the %d of %d in Ryzen AI 300",
                       array.columns, array.cores.rows, TK_XDNA_COLUMNS, TK_XDNA_CORE_ROWS);
    snprintf(node->description, sizeof node->description, "AMD XDNA 2, firmware %u.%u.%u.%u, amdxdna %d.%d",
             firmware.major, firmware.minor, firmware.patch, firmware.build, driver->major, driver->minor);
    return TK_OK;
}

static tk_status out_of_files(tk_error *err)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return tk_fail(err, TK_LIMIT,
                   "the limit of %llu open files is too low: the NPU needs 2 of them; raise it with 'ulimit -n 1024'",
                   (unsigned long long)limit.rlim_cur);
}

/* Kernels are read one at a time while the node is open. */
static bool has_spare_file(int fd)
{
    const int spare = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return spare >= 0 && close(spare) == 0;
}

static tk_status cannot_open(const char *path, int code, tk_error *err)
{
    if (code == EMFILE) return out_of_files(err);
    return tk_fail(err, TK_IO, "cannot open %s: %s%s", path, strerror(code),
                   code == EACCES ? "; join its group with 'sudo usermod -aG render $USER', and log in again" : "");
}

/* Other makers' accelerators have nodes in the same folder, which are not ours to open or to complain of. */
tk_status tk_xdna_open(tk_xdna_node *node, tk_error *err)
{
    if (access("/sys/module/amdxdna", F_OK) != 0)
        return tk_fail(err, TK_NOT_FOUND, "no AMD NPU: the amdxdna driver (Linux 6.14 or later) is not loaded");
    tk_status status = tk_fail(err, TK_NOT_FOUND, "no AMD NPU: the amdxdna driver has no node in /dev/accel");
    for (int i = 0; i < MOST_NODES; i++) {
        char path[32], name[32] = "";
        snprintf(path, sizeof path, "/dev/accel/accel%d", i);
        node->fd = open(path, O_RDWR | O_CLOEXEC);
        if (node->fd < 0) {
            if (errno != ENOENT && status == TK_NOT_FOUND) status = cannot_open(path, errno, err);
            continue;
        }
        tk_drm_version driver = {.name_size = sizeof name - 1, .name = name};
        if (!call(node, TK_DRM_VERSION, &driver))
            status = refusal(node, "give its version", err);
        else if (strncmp(name, "amdxdna", strlen("amdxdna")) == 0)
            return has_spare_file(node->fd) ? describe(node, &driver, err) : out_of_files(err);
        tk_xdna_close(node);
    }
    return status;
}

void tk_xdna_stop(tk_xdna_node *node)
{
    for (tk_xdna_context *context = node->contexts; context < node->contexts + node->n_contexts; context++) {
        if (context->handle) call(node, TK_XDNA_DESTROY_CONTEXT, &(tk_xdna_destroy_context){context->handle, 0});
        tk_xdna_buffer_destroy(node, &context->array);
        *context = (tk_xdna_context){0};
    }
    node->n_contexts = 0;
}

/* Closing the node also frees the contexts' syncobjs, and whatever the driver would not free before. */
void tk_xdna_close(tk_xdna_node *node)
{
    tk_xdna_stop(node);
    tk_xdna_buffer_destroy(node, &node->command);
    tk_xdna_buffer_destroy(node, &node->heap);
    if (node->fd >= 0) close(node->fd);
    *node = (tk_xdna_node){.fd = -1};
}

size_t tk_xdna_buffer_bytes(size_t size_bytes)
{
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    return TK_ROUND_UP(size_bytes, page_bytes);
}

size_t tk_xdna_own_bytes(void)
{
    return HEAP_BYTES + tk_xdna_buffer_bytes(COMMAND_WORDS * sizeof(uint32_t));
}

tk_status tk_xdna_start(tk_xdna_node *node, size_t needed_bytes, tk_error *err)
{
    node->needed_bytes = needed_bytes;
    TK_TRY(tk_xdna_buffer_create(node, TK_XDNA_HEAP, HEAP_BYTES, &node->heap, err));
    return tk_xdna_buffer_create(node, TK_XDNA_COMMAND, COMMAND_WORDS * sizeof(uint32_t), &node->command, err);
}

static void *map_heap(int fd, off_t offset)
{
    uint8_t *room = mmap(NULL, 2 * HEAP_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED) return room;
    const size_t before = -(uintptr_t)room % HEAP_BYTES;
    if (before) munmap(room, before);
    munmap(room + before + HEAP_BYTES, HEAP_BYTES - before);
    void *heap = mmap(room + before, HEAP_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, offset);
    const int code = errno;
    if (heap == MAP_FAILED) munmap(room + before, HEAP_BYTES);
    errno = code;
    return heap;
}

/* Not MAP_LOCKED, which is why AMD's own runtime needs the limit on locked memory lifted: the driver pins the pages of
 * a job anyway. */
static tk_status map(tk_xdna_node *node, tk_xdna_buffer *buffer, off_t offset, tk_error *err)
{
    void *memory = buffer->type == TK_XDNA_HEAP ? map_heap(node->fd, offset)
                                                : mmap(NULL, tk_xdna_buffer_bytes(buffer->size_bytes),
                                                       PROT_READ | PROT_WRITE, MAP_SHARED, node->fd, offset);
    if (memory == MAP_FAILED) return refusal(node, "map a buffer", err);
    buffer->memory = memory;
    return TK_OK;
}

static tk_status locate(tk_xdna_node *node, uint32_t handle, tk_xdna_buffer_info *info, tk_error *err)
{
    *info = (tk_xdna_buffer_info){.handle = handle};
    return call(node, TK_XDNA_BUFFER_INFO, info) ? TK_OK : refusal(node, "locate a buffer", err);
}

tk_status tk_xdna_buffer_create(tk_xdna_node *node, tk_xdna_buffer_type type, size_t size_bytes, tk_xdna_buffer *out,
                                tk_error *err)
{
    tk_xdna_create_buffer request = {.size_bytes = tk_xdna_buffer_bytes(size_bytes), .type = type};
    if (!call(node, TK_XDNA_CREATE_BUFFER, &request))
        return refusal(node, type == TK_XDNA_IN_HEAP ? "fit a kernel into the NPU's heap" : "create a buffer", err);
    *out = (tk_xdna_buffer){request.handle, type, .size_bytes = size_bytes};
    tk_xdna_buffer_info info;
    TK_TRY(locate(node, out->handle, &info, err));
    if (type == TK_XDNA_IN_HEAP) {
        out->memory = (uint8_t *)(uintptr_t)info.host_address;
    } else {
        TK_TRY(map(node, out, (off_t)info.map_offset, err));
        TK_TRY(locate(node, out->handle, &info, err)); /* only a mapped buffer has an address */
    }
    out->address = info.device_address == TK_XDNA_NO_ADDRESS ? (uintptr_t)out->memory : info.device_address;
    /* The kernel has zeroed it through the caches, and such a line would later overwrite what the NPU wrote. */
    return type == TK_XDNA_SHARED ? tk_xdna_flush(node, out, 0, size_bytes, err) : TK_OK;
}

void tk_xdna_buffer_destroy(tk_xdna_node *node, tk_xdna_buffer *buffer)
{
    if (buffer->memory && buffer->type != TK_XDNA_IN_HEAP)
        munmap(buffer->memory, tk_xdna_buffer_bytes(buffer->size_bytes));
    if (buffer->handle) call(node, TK_DRM_CLOSE, &(tk_drm_close){buffer->handle, 0});
    *buffer = (tk_xdna_buffer){0};
}

/* Both directions write back and invalidate. "From the device" goes on to fetch a debug buffer, and fails for others.
 */
tk_status tk_xdna_flush(tk_xdna_node *node, const tk_xdna_buffer *buffer, size_t offset, size_t size_bytes,
                        tk_error *err)
{
    tk_xdna_sync request = {buffer->handle, TK_XDNA_TO_DEVICE, offset, size_bytes};
    return call(node, TK_XDNA_SYNC, &request) ? TK_OK : refusal(node, "flush a buffer", err);
}

tk_status tk_xdna_upload(tk_xdna_node *node, const void *data, size_t size_bytes, tk_xdna_buffer *out, tk_error *err)
{
    TK_TRY(tk_xdna_buffer_create(node, TK_XDNA_IN_HEAP, size_bytes, out, err));
    const size_t offset = (uintptr_t)out->memory - (uintptr_t)node->heap.memory;
    if (offset > HEAP_BYTES || size_bytes > HEAP_BYTES - offset)
        return tk_fail(err, TK_IO, "the driver put a kernel outside the NPU's heap");
    memcpy(out->memory, data, size_bytes);
    return tk_xdna_flush(node, out, 0, size_bytes, err);
}

tk_status tk_xdna_context_create(tk_xdna_node *node, const void *array, size_t size_bytes, const tk_xdna_context **out,
                                 tk_error *err)
{
    if (node->n_contexts == TK_XDNA_MAX_CONTEXTS)
        return tk_fail(err, TK_LIMIT, "the model needs more than the NPU's %d contexts", TK_XDNA_MAX_CONTEXTS);
    tk_xdna_context *context = &node->contexts[node->n_contexts++];
    TK_TRY(tk_xdna_upload(node, array, size_bytes, &context->array, err));
    const tk_xdna_service any_service = {0};
    tk_xdna_create_context request = {.service = (uintptr_t)&any_service,
                                      .operations_per_cycle = OPERATIONS_PER_CYCLE,
                                      .n_tiles = TK_XDNA_COLUMNS * TK_XDNA_CORE_ROWS};
    if (!call(node, TK_XDNA_CREATE_CONTEXT, &request))
        return refusal(node, "create a context (other programs may hold them all)", err);
    context->handle = request.handle;
    context->syncobj = request.syncobj;
    if (!context->syncobj) return too_old("gives no syncobj to wait on", err);

    const struct {
        tk_xdna_units header;
        tk_xdna_unit unit;
    } units = {{.count = 1}, {.array_buffer = context->array.handle}};
    tk_xdna_configure configuration = {context->handle, TK_XDNA_CONFIGURE_UNITS, (uintptr_t)&units, sizeof units, 0};
    *out = context;
    return call(node, TK_XDNA_CONFIGURE, &configuration) ? TK_OK : refusal(node, "configure a context", err);
}

static uint32_t *put_address(uint32_t *word, uint64_t address)
{
    word[0] = (uint32_t)address;
    word[1] = (uint32_t)(address >> 32);
    return word + 2;
}

/* The driver writes over a command that fails, so it is filled in whole each time. */
static void write_command(uint32_t *word, const tk_xdna_buffer *instructions, const tk_xdna_operand operands[3])
{
    memset(word, 0, COMMAND_WORDS * sizeof *word);
    *word++ =
        TK_XDNA_STATE_NEW | (COMMAND_WORDS - 1) << TK_XDNA_COUNT_SHIFT | TK_XDNA_START_UNIT << TK_XDNA_OPCODE_SHIFT;
    *word++ = 1; /* a mask of compute units */
    word = put_address(word, TRANSACTION);
    word = put_address(word, instructions->address);
    *word++ = (uint32_t)(instructions->size_bytes / sizeof *word);
    for (int i = 0; i < 3; i++) word = put_address(word, operands[i].buffer->address + operands[i].offset);
}

static tk_status outcome(uint32_t state, tk_error *err)
{
    switch (state) {
    case TK_XDNA_STATE_COMPLETED: return TK_OK;
    case TK_XDNA_STATE_ERROR: return tk_fail(err, TK_IO, "the firmware reported an error in a job");
    case TK_XDNA_STATE_ABORTED: return tk_fail(err, TK_IO, "the driver aborted a job");
    case TK_XDNA_STATE_TIMED_OUT: return tk_fail(err, TK_IO, "the driver's watchdog timed out a job");
    default: return tk_fail(err, TK_IO, "a job ended in state %u", state);
    }
}

tk_status tk_xdna_run(tk_xdna_node *node, const tk_xdna_context *context, const tk_xdna_buffer *instructions,
                      const tk_xdna_operand operands[3], tk_error *err)
{
    uint32_t *command = (uint32_t *)node->command.memory;
    write_command(command, instructions, operands);
    const uint32_t buffers[] = {instructions->handle, operands[0].buffer->handle, operands[1].buffer->handle,
                                operands[2].buffer->handle};
    tk_xdna_execute job = {.context = context->handle,
                           .type = TK_XDNA_EXECUTE_BUFFER,
                           .command = node->command.handle,
                           .buffers = (uintptr_t)buffers,
                           .n_commands = 1,
                           .n_buffers = TK_COUNT(buffers)};
    if (!call(node, TK_XDNA_EXECUTE, &job)) return refusal(node, "take a job", err);
    tk_drm_wait wait = {.handles = (uintptr_t)&context->syncobj,
                        .points = (uintptr_t)&job.sequence,
                        .deadline_ns = tk_now_ns() + PATIENCE_S * (int64_t)1000000000,
                        .count = 1,
                        .flags = TK_DRM_WAIT_FOR_SUBMIT};
    if (call(node, TK_DRM_WAIT, &wait)) return outcome(*command & TK_XDNA_STATE_MASK, err);
    return errno == ETIME ? tk_fail(err, TK_IO, "a job did not finish in %d s", PATIENCE_S)
                          : refusal(node, "wait for a job", err);
}
