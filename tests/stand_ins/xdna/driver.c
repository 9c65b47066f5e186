/* The driver's requests, read by their numbers and byte offsets. The node is a memory file, in which each buffer has a
 * range: that is what the CPU sees. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "internal.h"

enum { SHARED = 1, HEAP, IN_HEAP, COMMAND };
enum { MOST_BUFFERS = 4096, MOST_CONTEXTS = 16, FIRST_SYNCOBJ = 100, LINE = 64 };
enum { HEAP_SIZE = 64 << 20, HEAP_ALIGNMENT = 32 << 10, HEAP_ADDRESS = 0x4000000 };

typedef struct {
    int type; /* 0 once it is freed; handles are not used again */
    size_t size;
    off_t offset; /* in the file */
    uint8_t *cpu; /* the stand-in's own mapping */
    uint8_t *npu;
    uint8_t *clean; /* the CPU's view at the last flush: a line that differs from it is dirty */
    uint8_t *user;
    uint64_t address;
    bool is_past_ceiling;
} buffer;

typedef struct {
    bool is_live;
    buffer *image;
    uint64_t next_sequence;
    buffer *command; /* of the job that has not ended */
    buffer *held[4];
    extent stream, operands[3];
} context;

static struct {
    int fd;
    off_t file_size;
    size_t charged, heap_used;
    buffer buffers[MOST_BUFFERS], *heap;
    uint32_t n_buffers;
    context contexts[MOST_CONTEXTS];
} clients[MOST_CLIENTS], *client;

void driver_select(int index)
{
    client = &clients[index];
}

static void *pointer_at(const uint8_t *argument, size_t at)
{
    return (void *)(uintptr_t)get(argument, at, 8);
}

static void require_zeros(const uint8_t *argument, size_t at, size_t size, const char *what)
{
    for (size_t i = at; i < at + size; i++) REQUIRE(!argument[i], "byte %zu of %s is not zero", i, what);
}

static buffer *buffer_of(uint64_t handle)
{
    REQUIRE(handle >= 1 && handle <= client->n_buffers && client->buffers[handle - 1].type, "no buffer has handle %llu",
            (unsigned long long)handle);
    return &client->buffers[handle - 1];
}

static context *context_of(uint64_t handle)
{
    REQUIRE(handle >= 1 && handle <= MOST_CONTEXTS && client->contexts[handle - 1].is_live,
            "no context has handle %llu", (unsigned long long)handle);
    return &client->contexts[handle - 1];
}

static int give_version(uint8_t *argument)
{
    static const char name[] = "amdxdna_accel_driver";
    const size_t room = get(argument, 16, 8);
    for (size_t i = 0; i < room && name[i]; i++) put(pointer_at(argument, 24), i, 1, (uint8_t)name[i]); /* no NUL */
    put(argument, 0, 4, 0);
    put(argument, 4, 4, 16);
    put(argument, 16, 8, strlen(name));
    return 0;
}

static int give_info(uint8_t *argument)
{
    const uint64_t what = get(argument, 0, 4), size = get(argument, 4, 4);
    uint8_t *answer = pointer_at(argument, 8);
    REQUIRE((what == 1 && size == 64) || (what == 8 && size == 16), "query %d of %d bytes", (int)what, (int)size);
    memset(answer, 0, size);
    if (what == 8) {
        put(answer, 0, 4, 1);
        put(answer, 12, 4, 63);
    } else {
        put(answer, 4, 2, has_fault("npu1") ? 5 : 8);
        put(answer, 6, 2, 6);
        put(answer, 16, 2, 4);
    }
    return 0;
}

static int place_in_heap(buffer *b)
{
    REQUIRE(client->heap && client->heap->user, "a device buffer is asked for before the heap is mapped");
    if (has_fault("heap") || b->size > HEAP_SIZE - client->heap_used) return ENOSPC;
    b->cpu = client->heap->cpu + client->heap_used;
    b->address = HEAP_ADDRESS + client->heap_used;
    client->heap_used += (b->size + HEAP_ALIGNMENT - 1) / HEAP_ALIGNMENT * HEAP_ALIGNMENT;
    return 0;
}

static int place_in_file(buffer *b)
{
    if (has_fault("memlock") && client->charged + b->size > (size_t)fault_number * 1024) return ENOMEM;
    b->offset = client->file_size;
    client->file_size += (off_t)b->size;
    client->charged += b->size;
    b->is_past_ceiling = has_fault("ceiling") && client->charged > (size_t)fault_number << 20;
    REQUIRE(ftruncate(client->fd, client->file_size) == 0, "cannot grow the memory file");
    b->cpu = system_map(NULL, b->size, PROT_READ | PROT_WRITE, MAP_SHARED | (b->type == SHARED ? MAP_POPULATE : 0),
                        client->fd, b->offset);
    REQUIRE(b->cpu != MAP_FAILED, "cannot map the memory file");
    b->address = b->type == HEAP ? HEAP_ADDRESS : UINT64_MAX;
    return 0;
}

static int create_buffer(uint8_t *argument)
{
    require_zeros(argument, 0, 16, "CREATE_BO");
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), size = get(argument, 16, 8);
    buffer b = {.type = (int)get(argument, 24, 4), .size = (size + page - 1) / page * page};
    REQUIRE(size && b.type >= SHARED && b.type <= COMMAND, "a buffer of type %d and %zu bytes", b.type, size);
    REQUIRE(b.type != HEAP || (size == HEAP_SIZE && !client->heap), "a second heap, or one of %zu bytes", size);
    REQUIRE(b.type != COMMAND || size <= 32768, "a command buffer of %zu bytes", size);
    REQUIRE(client->n_buffers < MOST_BUFFERS, "too many buffers");
    const int code = b.type == IN_HEAP ? place_in_heap(&b) : place_in_file(&b);
    if (code) return code;
    if (b.type == SHARED || b.type == IN_HEAP) {
        b.npu = calloc(2, b.size);
        REQUIRE(b.npu, "out of memory");
        b.clean = b.npu + b.size;
        memset(b.cpu, 0xff, b.size); /* NaN, in lines that are dirty */
    }
    client->buffers[client->n_buffers++] = b;
    if (b.type == HEAP) client->heap = &client->buffers[client->n_buffers - 1];
    put(argument, 28, 4, client->n_buffers);
    return 0;
}

static void release(buffer *b)
{
    if (b->type != IN_HEAP) {
        system_unmap(b->cpu, b->size);
        fallocate(client->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, b->offset, (off_t)b->size);
        client->charged -= b->size;
    }
    free(b->npu);
    b->type = 0;
}

/* As in the driver, a buffer that a context holds outlives its handle. */
static int close_buffer(uint8_t *argument)
{
    require_zeros(argument, 4, 4, "GEM_CLOSE");
    buffer *b = buffer_of(get(argument, 0, 4));
    REQUIRE(!b->user, "a buffer is freed while it is mapped");
    for (const context *c = client->contexts; c < client->contexts + MOST_CONTEXTS; c++)
        if (c->is_live && (c->image == b || b == client->heap)) return 0;
    release(b);
    return 0;
}

static const uint8_t *seen_by_user(const buffer *b)
{
    return b->type == IN_HEAP ? client->heap->user + (b->address - HEAP_ADDRESS) : b->user;
}

static int locate_buffer(uint8_t *argument)
{
    require_zeros(argument, 0, 16, "GET_BO_INFO");
    require_zeros(argument, 20, 4, "GET_BO_INFO");
    const buffer *b = buffer_of(get(argument, 16, 4));
    const uint8_t *user = seen_by_user(b);
    put(argument, 24, 8, b->type == IN_HEAP ? UINT64_MAX : (uint64_t)b->offset);
    put(argument, 32, 8, user ? (uintptr_t)user : UINT64_MAX);
    put(argument, 40, 8, b->type == SHARED && has_fault("mainline") ? UINT64_MAX : b->address);
    return 0;
}

int driver_map(void *address, size_t size, int protection, int flags, off_t offset, void **out)
{
    buffer *b = client->buffers, *end = b + client->n_buffers;
    while (b < end && (!b->type || b->type == IN_HEAP || b->offset != offset)) b++;
    REQUIRE(b < end && size == b->size && !b->user, "the mapping is not of one whole, unmapped buffer");
    REQUIRE(flags & MAP_SHARED && protection == (PROT_READ | PROT_WRITE), "a mapping is private or read-only");
    struct rlimit limit; /* which the system would not hold root to */
    if (flags & MAP_LOCKED && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && client->charged > limit.rlim_cur) return EAGAIN;
    *out = system_map(address, size, protection, flags, client->fd, offset);
    if (*out == MAP_FAILED) return errno;
    b->user = *out;
    counts.left_open++;
    REQUIRE(b->type != HEAP || (uintptr_t)b->user % HEAP_SIZE == 0, "the heap is not aligned to its size");
    if (b->type == SHARED)
        b->address = has_fault("mainline") ? (uintptr_t)b->user : ((uint64_t)0x5a << 32) + (uint64_t)b->offset;
    return 0;
}

void driver_note_unmap(const void *address, size_t size)
{
    for (buffer *b = client->buffers; b < client->buffers + client->n_buffers; b++) {
        if (!b->user || b->user != address) continue;
        REQUIRE(size == b->size, "only a part of a buffer is unmapped");
        for (const context *c = client->contexts; c < client->contexts + MOST_CONTEXTS; c++)
            for (int i = 0; c->command && i < 4; i++)
                REQUIRE(c->held[i] != b, "a buffer is unmapped while a job may still use it");
        b->user = NULL;
        counts.left_open--;
    }
}

bool driver_flush(const uint8_t *start, size_t size)
{
    for (const buffer *b = client->buffers; b < client->buffers + client->n_buffers; b++) {
        if (!b->type || !b->npu) continue;
        const size_t offset = (uintptr_t)start - (uintptr_t)seen_by_user(b);
        if (offset >= b->size) continue;
        REQUIRE(size && size <= b->size - offset, "a flush is empty or runs past its buffer");
        for (size_t at = offset / LINE * LINE; at < offset + size; at += LINE) {
            if (memcmp(b->cpu + at, b->clean + at, LINE) != 0)
                memcpy(b->npu + at, b->cpu + at, LINE);
            else
                memcpy(b->cpu + at, b->npu + at, LINE);
            memcpy(b->clean + at, b->npu + at, LINE);
        }
        return true;
    }
    return false;
}

static int create_context(uint8_t *argument)
{
    require_zeros(argument, 0, 16, "CREATE_HWCTX");
    require_zeros(argument, 24, 8, "CREATE_HWCTX");
    require_zeros(pointer_at(argument, 16), 0, 32, "the quality of service"); /* as AMD's older driver reads */
    REQUIRE(client->heap && client->heap->user, "a context is asked for before the heap is mapped");
    REQUIRE(get(argument, 32, 4) && get(argument, 36, 4) == 32, "a context has no speed, or not the array's 32 cores");
    for (int i = 0; i < (has_fault("contexts") ? 0 : MOST_CONTEXTS); i++) {
        if (client->contexts[i].is_live) continue;
        client->contexts[i] = (context){.is_live = true};
        counts.contexts++;
        put(argument, 48, 4, (uint64_t)i + 1);
        put(argument, 52, 4, has_fault("old") ? 0 : (uint64_t)i + 1 + FIRST_SYNCOBJ);
        return 0;
    }
    return ENOENT;
}

static int configure_context(uint8_t *argument)
{
    context *c = context_of(get(argument, 0, 4));
    const uint8_t *units = pointer_at(argument, 8);
    require_zeros(argument, 4, 4, "CONFIG_HWCTX");
    require_zeros(argument, 20, 4, "CONFIG_HWCTX");
    REQUIRE(get(argument, 16, 4) == 16 && get(units, 0, 8) == 1 && !get(units, 12, 4), "not one plain compute unit");
    REQUIRE(!c->image, "a context is configured twice");
    c->image = buffer_of(get(units, 8, 4));
    REQUIRE(c->image->type == IN_HEAP, "the PDI is outside the heap");
    return 0;
}

static int destroy_context(uint8_t *argument)
{
    require_zeros(argument, 4, 4, "DESTROY_HWCTX");
    *context_of(get(argument, 0, 4)) = (context){0};
    return 0;
}

static extent resolve(context *c, uint64_t address, int type)
{
    for (int i = 0; i < 4; i++) {
        const buffer *b = c->held[i];
        const uint64_t offset = (has_fault("pages") ? address / 4096 * 4096 : address) - b->address;
        if (b->type == type && (b->user || type == IN_HEAP) && offset < b->size && offset % LINE == 0)
            return (extent){b->npu + offset, b->size - offset};
    }
    refuse("%#llx is not an aligned address in a listed buffer of type %d", (unsigned long long)address, type);
}

static int submit(uint8_t *argument)
{
    require_zeros(argument, 0, 16, "EXEC_CMD");
    require_zeros(argument, 20, 4, "EXEC_CMD");
    context *c = context_of(get(argument, 16, 4));
    buffer *command = buffer_of(get(argument, 24, 8));
    REQUIRE(c->image && command->type == COMMAND, "the context is not configured, or the command is not one");
    REQUIRE(get(argument, 40, 4) == 1 && get(argument, 44, 4) == 4, "want one command and four buffers");
    for (const context *other = client->contexts; other < client->contexts + MOST_CONTEXTS; other++)
        REQUIRE(other->command != command, "a command buffer is used again before its job has ended");
    for (size_t i = 0; i < 4; i++) c->held[i] = buffer_of(get(pointer_at(argument, 32), 4 * i, 4));

    const uint8_t *packet = command->cpu;
    const uint64_t header = get(packet, 0, 4), count = header >> 12 & 0x7ff;
    REQUIRE((header & ~(0x7ffU << 12)) == 1, "the packet's header is %#x: want a new start of a unit",
            (unsigned)header);
    REQUIRE(count >= 12 && count <= 20, "the packet has %d words", (int)count);
    REQUIRE(get(packet, 4, 4) & 1 && get(packet, 8, 8) == 3, "want unit 0, and kernel opcode 3");
    c->stream = resolve(c, get(packet, 16, 8), IN_HEAP);
    const size_t stream_size = 4 * get(packet, 24, 4);
    REQUIRE(stream_size == get(c->stream.bytes, 12, 4) && stream_size <= c->stream.size,
            "the instructions are not flushed, or their length is not in words");
    c->stream.size = stream_size;
    for (size_t i = 0; i < 3; i++) c->operands[i] = resolve(c, get(packet, 28 + 8 * i, 8), SHARED);
    c->command = command;
    put(argument, 48, 8, c->next_sequence++);
    return 0;
}

static int wait_for_job(uint8_t *argument)
{
    require_zeros(argument, 36, 12, "SYNCOBJ_TIMELINE_WAIT");
    REQUIRE(get(argument, 24, 4) == 1 && get(argument, 28, 4) == 2, "want one syncobj, and WAIT_FOR_SUBMIT");
    context *c = context_of(get(pointer_at(argument, 0), 0, 4) - FIRST_SYNCOBJ);
    REQUIRE(c->command && get(pointer_at(argument, 8), 0, 8) == c->next_sequence - 1, "no job has that point");
    const int64_t deadline_ns = (int64_t)get(argument, 16, 8);
    const struct timespec deadline = {deadline_ns / 1000000000, deadline_ns % 1000000000};
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    REQUIRE(deadline_ns > 1000000000 * (int64_t)10 || now.tv_sec < 10, "the deadline is not absolute");
    REQUIRE(deadline.tv_sec < now.tv_sec + 60, "the deadline is far off, or on another clock");

    const int job = ++counts.jobs;
    if (is_due("expire", job)) return ETIME;
    if (is_due("hang", job)) {
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);
        return ETIME;
    }
    if (has_fault("crash")) raise(SIGKILL);
    int state = is_due("error", job) ? 5 : is_due("abort", job) || has_fault("mismatch") ? 6 : 4;
    if (c->held[2]->is_past_ceiling) memset(c->operands[1].bytes, 0, LINE);
    if (is_due("watchdog", job)) state = 8;
    if (state == 4 && !array_run((extent){c->image->npu, c->image->size}, c->stream, c->operands)) state = 8;
    if (state != 4) {
        memset(c->operands[2].bytes, 0x55, 1024);
        memset(c->command->cpu + 4, 0xff, 60);
    }
    c->command->cpu[0] = (uint8_t)((c->command->cpu[0] & 0xf0) | state);
    c->command = NULL;
    return 0;
}

int driver_ioctl(uint32_t request, uint8_t *argument)
{
    switch (request) {
    case 0xc0406400: return give_version(argument);
    case 0x40086409: return close_buffer(argument);
    case 0xc0386440: return create_context(argument);
    case 0xc0086441: return destroy_context(argument);
    case 0xc0186442: return configure_context(argument);
    case 0xc0206443: return create_buffer(argument);
    case 0xc0306444: return locate_buffer(argument);
    case 0xc0186445: refuse("SYNC_BO would flush a whole buffer");
    case 0xc0386446: return submit(argument);
    case 0xc0106447: return give_info(argument);
    case 0xc03064ca: return wait_for_job(argument);
    default: refuse("request %#x is unknown, or has the wrong size", request);
    }
}

void driver_open(int fd)
{
    memset(client, 0, sizeof *client);
    client->fd = fd;
    client->file_size = (off_t)1 << 32; /* where the kernel's own offsets start */
}

void driver_close(void)
{
    for (int i = 0; i < MOST_CONTEXTS; i++) counts.unfreed += client->contexts[i].is_live;
    for (buffer *b = client->buffers; b < client->buffers + client->n_buffers; b++) {
        counts.unfreed += b->type != 0;
        if (b->type) release(b);
    }
}
