/* The C library's calls, taken over for the NPU's node and passed on for everything else. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

xdna_counts counts;
int fault_number;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int nodes[MOST_CLIENTS] = {-1, -1, -1, -1};
static bool is_foreign[MOST_CLIENTS];
static atomic_bool has_opened;
static char fault[32];

void refuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("xdna stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

bool has_fault(const char *name)
{
    return strcmp(fault, name) == 0;
}

bool is_due(const char *name, int time)
{
    const bool due = has_fault(name) && time == fault_number;
    counts.faults += due;
    return due;
}

static void read_fault(void)
{
    const char *text = getenv("XDNA_FAULT");
    snprintf(fault, sizeof fault, "%s", text ? text : "");
    char *number = strchr(fault, ':');
    if (number) *number++ = '\0';
    fault_number = number ? (int)strtol(number, NULL, 10) : 0;
}

xdna_counts xdna_take_counts(void)
{
    pthread_mutex_lock(&mutex);
    const xdna_counts taken = counts;
    counts = (xdna_counts){.left_open = counts.left_open};
    pthread_mutex_unlock(&mutex);
    return taken;
}

__attribute__((destructor)) static void write_report(void)
{
    const char *path = getenv("XDNA_REPORT");
    FILE *file = path && has_opened ? fopen(path, "we") : NULL;
    if (!file) return;
    fprintf(file,
            "{\"jobs\": %d, \"rows\": %d, \"contexts\": %d, \"faults\": %d, \"left_open\": %d, \"unfreed\": %d}\n",
            counts.jobs, counts.rows, counts.contexts, counts.faults, counts.left_open, counts.unfreed);
    fclose(file);
}

/* The next library's function of this name, which may be a sanitizer's. */
#define NEXT(name) ((__typeof__(&(name)))next_function(#name, &next))

static void *next_function(const char *name, _Atomic(void *) *known)
{
    if (!*known) *known = dlsym(RTLD_NEXT, name);
    return *known;
}

/* Takes the mutex and selects the client that has this descriptor, or a free one for -1. Returns -1 if there is none.
 */
static int begin(int fd)
{
    for (int i = 0; i < MOST_CLIENTS; i++) {
        if (nodes[i] != fd) continue;
        pthread_mutex_lock(&mutex);
        driver_select(i);
        return i;
    }
    return -1;
}

/* Ends a call that took the mutex. */
static int finish(int code, int result)
{
    pthread_mutex_unlock(&mutex);
    if (code) errno = code;
    return code ? -1 : result;
}

int access(const char *name, int type)
{
    if (strcmp(name, "/sys/module/amdxdna") != 0) return faccessat(AT_FDCWD, name, type, 0);
    pthread_mutex_lock(&mutex);
    read_fault();
    return finish(has_fault("unloaded") ? ENOENT : 0, 0);
}

static int open_list_of_devices(void)
{
    static const char list[] = "c500\t1002150e\t5c\tamdgpu\nc601\t102217f0\t7f\t\n";
    const int fd = memfd_create("devices", MFD_CLOEXEC);
    REQUIRE(fd < 0 || pwrite(fd, list, strlen(list), 0) > 0, "cannot write the list of devices");
    return fd;
}

void xdna_stand_in_flush(const void *start, size_t size)
{
    bool is_found = false;
    for (int i = 0; i < MOST_CLIENTS && !is_found; i++) {
        const int fd = nodes[i];
        if (fd < 0 || begin(fd) < 0) continue;
        is_found = driver_flush(start, size);
        finish(0, 0);
    }
    REQUIRE(is_found, "a flush is outside every buffer");
}

static int open_node(const char *name, int flags)
{
    const int index = begin(-1);
    REQUIRE(index >= 0, "too many nodes are open");
    read_fault();
    has_opened = true;
    is_foreign[index] = has_fault("foreign") && strcmp(name, "accel0") == 0;
    if (!is_foreign[index] && strcmp(name, has_fault("foreign") ? "accel1" : "accel0") != 0) return finish(ENOENT, 0);
    if (has_fault("firmware")) return finish(ENOENT, 0);
    if (has_fault("iommu")) return finish(EINVAL, 0);
    if (has_fault("denied")) return finish(EACCES, 0);
    if (is_due("call", ++counts.calls)) return finish(EIO, 0);
    REQUIRE(flags == (O_RDWR | O_CLOEXEC), "the node is opened with flags %#x", flags);
    const int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0) return finish(errno, 0);
    counts.left_open++;
    nodes[index] = fd;
    driver_open(fd);
    return finish(0, fd);
}

int open64(const char *file, int oflag, ...)
{
    static _Atomic(void *) next;
    static const char folder[] = "/dev/accel/";
    if (strncmp(file, folder, strlen(folder)) == 0) return open_node(file + strlen(folder), oflag);
    if (strcmp(file, "/proc/bus/pci/devices") == 0) return open_list_of_devices();
    va_list arguments;
    va_start(arguments, oflag);
    const mode_t mode = oflag & O_CREAT || (oflag & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return NEXT(open64)(file, oflag, mode);
}

int close(int fd)
{
    static _Atomic(void *) next;
    const int index = fd < 0 ? -1 : begin(fd);
    if (index >= 0) {
        driver_close();
        nodes[index] = -1;
        counts.left_open--;
        finish(0, 0);
    }
    return NEXT(close)(fd);
}

static int answer_as_foreign(uint32_t request, uint8_t *argument)
{
    REQUIRE(request == 0xc0406400, "another maker's device is sent the request %#x", request);
    snprintf((char *)(uintptr_t)get(argument, 24, 8), get(argument, 16, 8), "intel_vpu");
    return 0;
}

int ioctl(int fd, unsigned long request, ...)
{
    static _Atomic(void *) next;
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    const int index = fd < 0 ? -1 : begin(fd);
    if (index < 0) return NEXT(ioctl)(fd, request, argument);
    if (is_due("call", ++counts.calls)) return finish(EIO, 0);
    if (has_fault("interrupts") && counts.calls % 2) return finish(EINTR, 0);
    return finish((is_foreign[index] ? answer_as_foreign : driver_ioctl)((uint32_t)request, argument), 0);
}

void *system_map(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    static _Atomic(void *) next;
    return NEXT(mmap64)(address, size, protection, flags, fd, offset);
}

int system_unmap(void *address, size_t size)
{
    static _Atomic(void *) next;
    return NEXT(munmap)(address, size);
}

void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset)
{
    if (fd < 0 || begin(fd) < 0) return system_map(addr, len, prot, flags, fd, offset);
    void *memory = MAP_FAILED;
    finish(is_due("call", ++counts.calls) ? ENOMEM : driver_map(addr, len, prot, flags, offset, &memory), 0);
    return memory;
}

int munmap(void *addr, size_t len)
{
    for (int i = 0; i < MOST_CLIENTS; i++) {
        const int fd = nodes[i];
        if (fd < 0 || begin(fd) < 0) continue;
        driver_note_unmap(addr, len);
        finish(0, 0);
    }
    return system_unmap(addr, len);
}
