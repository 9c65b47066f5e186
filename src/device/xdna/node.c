#include "device/xdna/node.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/util.h"
#include "device/xdna/shape.h"

enum {
    MOST_NODES = 8,
    SERVICE_WORDS = 8, /* Linux's driver reads 6 of them, and AMD's older one all */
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
                       "this XDNA NPU has %d columns of %d cores, and the kernel needs the %d of %d in Ryzen AI 300",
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

/* The kernel's file is read while the node is open. */
static bool has_spare_file(int fd)
{
    const int spare = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return spare >= 0 && close(spare) == 0;
}

static tk_status cannot_open(const char *path, int code, tk_error *err)
{
    if (code == EMFILE) return out_of_files(err);
    /* AMD's driver answers EINVAL when it cannot bind the process. Older ones pass on the IOMMU's own error. */
    const bool lacks_iommu = code == EINVAL || code == ENODEV || code == EOPNOTSUPP;
    const char *advice = code == EACCES ? "; join its group with 'sudo usermod -aG render $USER', and log in again"
                         : lacks_iommu  ? "; the NPU needs the IOMMU, so turn that on in the BIOS, and remove "
                                          "amd_iommu=off from the kernel's command line"
                                        : "";
    return tk_fail(err, TK_IO, "cannot open %s: %s%s", path, strerror(code), advice);
}

/* Each line of this list has a device's place, and then its vendor and model. */
static bool is_on_the_bus(void)
{
    tk_buffer devices = {0};
    tk_file_read("/proc/bus/pci/devices", TK_MIB, &devices, &(tk_error){0});
    const bool is_listed = strstr(tk_buffer_text(&devices), "\t102217f0\t") != NULL;
    tk_buffer_free(&devices);
    return is_listed;
}

static tk_status explain_absence(bool has_driver, tk_error *err)
{
    if (!is_on_the_bus())
        return tk_fail(err, TK_NOT_FOUND, "no AMD NPU: the amdxdna driver %s",
                       has_driver ? "has no node in /dev/accel" : "(Linux 6.14 or later) is not loaded");
    if (!has_driver)
        return tk_fail(err, TK_UNSUPPORTED,
                       "this chip has an NPU, but the amdxdna driver is not loaded; use Linux 6.14 or later, and run "
                       "'sudo modprobe amdxdna'");
    return tk_fail(err, TK_UNSUPPORTED,
                   "this chip has an NPU, but the amdxdna driver made no node in /dev/accel. Its firmware "
                   "(amdnpu/17f0_*/npu.sbin or npu_7.sbin, in linux-firmware) may be missing or too old, or this may "
                   "be a virtual machine or a container without the node; see 'sudo dmesg | grep -i amdxdna'");
}

/* The driver's own call for this flushes a whole buffer, whatever range it is given, in all but recent versions. */
static tk_cache_flusher *choose_flusher(void)
{
    tk_cache_flusher *of_stand_in = (tk_cache_flusher *)dlsym(RTLD_DEFAULT, "xdna_stand_in_flush");
    return of_stand_in ? of_stand_in : tk_cache_flush;
}

/* Other makers' accelerators have nodes in the same folder, which are not ours to open or to complain of. */
tk_status tk_xdna_open(tk_xdna_node *node, tk_error *err)
{
    if (access("/sys/module/amdxdna", F_OK) != 0) return explain_absence(false, err);
    tk_status status = TK_NOT_FOUND;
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
    return status == TK_NOT_FOUND ? explain_absence(true, err) : status;
}

void tk_xdna_stop(tk_xdna_node *node)
{
    if (node->context) call(node, TK_XDNA_DESTROY_CONTEXT, &(tk_xdna_destroy_context){node->context, 0});
    node->context = 0;
    tk_xdna_buffer_destroy(node, &node->pdi);
}

/* Closing the node also frees the context's syncobj, and whatever the driver would not free before. */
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
    node->flush = choose_flusher();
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
    return TK_OK;
}

void tk_xdna_buffer_destroy(tk_xdna_node *node, tk_xdna_buffer *buffer)
{
    if (buffer->memory && buffer->type != TK_XDNA_IN_HEAP)
        munmap(buffer->memory, tk_xdna_buffer_bytes(buffer->size_bytes));
    if (buffer->handle) call(node, TK_DRM_CLOSE, &(tk_drm_close){buffer->handle, 0});
    *buffer = (tk_xdna_buffer){0};
}

tk_status tk_xdna_upload(tk_xdna_node *node, const void *data, size_t size_bytes, tk_xdna_buffer *out, tk_error *err)
{
    TK_TRY(tk_xdna_buffer_create(node, TK_XDNA_IN_HEAP, size_bytes, out, err));
    const size_t offset = (uintptr_t)out->memory - (uintptr_t)node->heap.memory;
    if (offset > HEAP_BYTES || size_bytes > HEAP_BYTES - offset)
        return tk_fail(err, TK_IO, "the driver put a kernel outside the NPU's heap");
    memcpy(out->memory, data, size_bytes);
    node->flush(out->memory, size_bytes);
    return TK_OK;
}

tk_status tk_xdna_configure_array(tk_xdna_node *node, const void *pdi, size_t size_bytes, uint32_t operations_per_cycle,
                                  tk_error *err)
{
    TK_TRY(tk_xdna_upload(node, pdi, size_bytes, &node->pdi, err));
    const uint32_t any_service[SERVICE_WORDS] = {0};
    tk_xdna_create_context request = {.service = (uintptr_t)any_service,
                                      .operations_per_cycle = operations_per_cycle,
                                      .n_tiles = TK_XDNA_COLUMNS * TK_XDNA_CORE_ROWS};
    if (!call(node, TK_XDNA_CREATE_CONTEXT, &request))
        return refusal(node, "create a context (other programs may hold them all)", err);
    node->context = request.handle;
    node->syncobj = request.syncobj;
    if (!node->syncobj) return too_old("gives no syncobj to wait on", err);

    const struct {
        tk_xdna_units header;
        tk_xdna_unit unit;
    } units = {{.count = 1}, {.array_buffer = node->pdi.handle}};
    tk_xdna_configure configuration = {node->context, TK_XDNA_CONFIGURE_UNITS, (uintptr_t)&units, sizeof units, 0};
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

static tk_status outcome(tk_xdna_node *node, uint32_t state, tk_error *err)
{
    if (state == TK_XDNA_STATE_ABORTED && !node->has_finished_a_job)
        return tk_fail(err, TK_IO,
                       "the driver aborted the first job, as it does when the NPU's firmware does not match it; "
                       "install both from one source");
    node->has_finished_a_job |= state == TK_XDNA_STATE_COMPLETED;
    switch (state) {
    case TK_XDNA_STATE_COMPLETED: return TK_OK;
    case TK_XDNA_STATE_ERROR: return tk_fail(err, TK_IO, "the firmware reported an error in a job");
    case TK_XDNA_STATE_ABORTED: return tk_fail(err, TK_IO, "the driver aborted a job");
    case TK_XDNA_STATE_TIMED_OUT: return tk_fail(err, TK_IO, "the driver's watchdog timed out a job");
    default: return tk_fail(err, TK_IO, "a job ended in state %u", state);
    }
}

tk_status tk_xdna_run(tk_xdna_node *node, const tk_xdna_buffer *instructions, const tk_xdna_operand operands[3],
                      tk_error *err)
{
    uint32_t *command = (uint32_t *)node->command.memory;
    write_command(command, instructions, operands);
    const uint32_t buffers[] = {instructions->handle, operands[0].buffer->handle, operands[1].buffer->handle,
                                operands[2].buffer->handle};
    tk_xdna_execute job = {.context = node->context,
                           .type = TK_XDNA_EXECUTE_BUFFER,
                           .command = node->command.handle,
                           .buffers = (uintptr_t)buffers,
                           .n_commands = 1,
                           .n_buffers = TK_COUNT(buffers)};
    if (!call(node, TK_XDNA_EXECUTE, &job)) return refusal(node, "take a job", err);
    tk_drm_wait wait = {.handles = (uintptr_t)&node->syncobj,
                        .points = (uintptr_t)&job.sequence,
                        .deadline_ns = tk_now_ns() + PATIENCE_S * (int64_t)1000000000,
                        .count = 1,
                        .flags = TK_DRM_WAIT_FOR_SUBMIT};
    if (call(node, TK_DRM_WAIT, &wait)) return outcome(node, *command & TK_XDNA_STATE_MASK, err);
    return errno == ETIME ? tk_fail(err, TK_IO, "a job did not finish in %d s", PATIENCE_S)
                          : refusal(node, "wait for a job", err);
}
