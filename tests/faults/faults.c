#include "faults.h"

#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <jansson.h>
#include <xxhash.h>

/* Two frames of a stack are this file's, and up to three more are base/memory.c's and base/buffer.c's. */
enum { MOST_POINTS = 1 << 16, HASHED_FRAMES = 7, MOST_FRAMES = 24 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
    fault_plan plan;
    bool is_counting, may_fail;
    fault_report report;
    int n_threads, n_frames;
    void *frames[MOST_FRAMES];
    void *blocks; /* a tsearch() tree */
} state;
static fault_point points[MOST_POINTS];
static _Thread_local fault_point next_point;

__attribute__((noinline)) static bool fails(fault_kind kind, const char *call)
{
    pthread_mutex_lock(&mutex);
    const fault_plan *plan = &state.plan;
    fault_report *report = &state.report;
    bool is_failing = false;
    if (state.may_fail && kind == plan->kind) {
        if (plan->point) {
            is_failing = (plan->point->thread == next_point.thread && plan->point->ordinal == next_point.ordinal) ||
                         (plan->lasts && report->failed_call);
        } else {
            void *frames[HASHED_FRAMES];
            next_point.stack = XXH3_64bits(frames, (size_t)backtrace(frames, HASHED_FRAMES) * sizeof *frames);
            if (report->n_points == MOST_POINTS) abort();
            points[report->n_points++] = next_point;
        }
        next_point.ordinal++;
        report->has_later_call = report->failed_call;
    }
    if (is_failing && !report->failed_call) {
        report->failed_call = call;
        state.n_frames = backtrace(state.frames, MOST_FRAMES);
    }
    pthread_mutex_unlock(&mutex);
    if (is_failing) errno = kind == FAULT_MEMORY ? ENOMEM : EIO;
    return is_failing;
}

static void count(long *total, long change)
{
    pthread_mutex_lock(&mutex);
    if (state.is_counting) *total += change;
    pthread_mutex_unlock(&mutex);
}

static int by_address(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void *taken(void *block)
{
    pthread_mutex_lock(&mutex);
    if (state.is_counting && block && tsearch(block, &state.blocks, by_address)) state.report.leaked_blocks++;
    pthread_mutex_unlock(&mutex);
    return block;
}

/* False for a block that came from elsewhere, such as the C library itself. */
static bool given_back(const void *block)
{
    pthread_mutex_lock(&mutex);
    const bool is_known = tdelete(block, &state.blocks, by_address);
    state.report.leaked_blocks -= is_known;
    pthread_mutex_unlock(&mutex);
    return is_known;
}

/* CMakeLists.txt reads the names from these lines. */
#define WRAP(type, name, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters

#define ALLOCATION(name, arguments)                                                \
    {                                                                              \
        return fails(FAULT_MEMORY, #name) ? NULL : taken(__real_##name arguments); \
    }

#define RELEASE(name)         \
    {                         \
        given_back(block);    \
        __real_##name(block); \
    }

#define FILE_OPERATION(name, arguments, failure)                               \
    {                                                                          \
        return fails(FAULT_FILE, #name) ? (failure) : __real_##name arguments; \
    }

/* clang-format off */
WRAP(void *, malloc, (size_t size)) ALLOCATION(malloc, (size))
WRAP(void *, calloc, (size_t n, size_t size)) ALLOCATION(calloc, (n, size))
WRAP(void, free, (void *block)) RELEASE(free)
WRAP(void *, XXH3_createState, (void)) ALLOCATION(XXH3_createState, ())
WRAP(void, XXH3_freeState, (void *block)) RELEASE(XXH3_freeState)
WRAP(void *, pcre2_match_data_create_8, (uint32_t n, void *context)) ALLOCATION(pcre2_match_data_create_8, (n, context))
WRAP(void, pcre2_match_data_free_8, (void *block)) RELEASE(pcre2_match_data_free_8)
WRAP(void *, pcre2_match_context_create_8, (void *context)) ALLOCATION(pcre2_match_context_create_8, (context))
WRAP(void, pcre2_match_context_free_8, (void *block)) RELEASE(pcre2_match_context_free_8)
WRAP(void, pcre2_code_free_8, (void *block)) RELEASE(pcre2_code_free_8)

WRAP(ssize_t, read, (int fd, void *data, size_t size)) FILE_OPERATION(read, (fd, data, size), -1)
WRAP(ssize_t, pread64, (int fd, void *data, size_t size, off_t at)) FILE_OPERATION(pread64, (fd, data, size, at), -1)
WRAP(off_t, lseek64, (int fd, off_t offset, int whence)) FILE_OPERATION(lseek64, (fd, offset, whence), -1)
WRAP(FILE *, fopen64, (const char *path, const char *mode)) FILE_OPERATION(fopen64, (path, mode), NULL)
WRAP(int, rename, (const char *from, const char *to)) FILE_OPERATION(rename, (from, to), -1)
WRAP(int, mkdir, (const char *path, mode_t mode)) FILE_OPERATION(mkdir, (path, mode), -1)
WRAP(int, access, (const char *path, int mode)) FILE_OPERATION(access, (path, mode), -1)
WRAP(int, stat64, (const char *path, void *info)) FILE_OPERATION(stat64, (path, info), -1)
WRAP(int, lstat64, (const char *path, void *info)) FILE_OPERATION(lstat64, (path, info), -1)
WRAP(int, fstat64, (int fd, void *info)) FILE_OPERATION(fstat64, (fd, info), -1)
WRAP(int, fstatat64, (int fd, const char *path, void *info, int how)) FILE_OPERATION(fstatat64, (fd, path, info, how), -1)
WRAP(int, fstatvfs64, (int fd, void *info)) FILE_OPERATION(fstatvfs64, (fd, info), -1)
WRAP(int, utimensat, (int fd, const char *path, void *to, int how)) FILE_OPERATION(utimensat, (fd, path, to, how), -1)
WRAP(int, unlinkat, (int fd, const char *path, int flags)) FILE_OPERATION(unlinkat, (fd, path, flags), -1)
WRAP(int, flock, (int fd, int operation)) FILE_OPERATION(flock, (fd, operation), -1)
WRAP(int, dup3, (int fd, int to, int flags)) FILE_OPERATION(dup3, (fd, to, flags), -1)
WRAP(DIR *, opendir, (const char *path)) FILE_OPERATION(opendir, (path), NULL)
WRAP(void *, readdir64, (DIR *listing)) FILE_OPERATION(readdir64, (listing), NULL)

WRAP(void *, reallocarray, (void *old, size_t n, size_t size))
/* clang-format on */
{
    if (fails(FAULT_MEMORY, "reallocarray")) return NULL;
    given_back(old);
    return taken(__real_reallocarray(old, n, size));
}

WRAP(int, vasprintf, (char **text, const char *format, va_list arguments))
{
    const int size = fails(FAULT_MEMORY, "vasprintf") ? -1 : __real_vasprintf(text, format, arguments);
    if (size >= 0) taken(*text);
    return size;
}

WRAP(void *, pcre2_compile_8, (const void *source, size_t size, uint32_t options, int *code, size_t *at, void *context))
{
    if (!fails(FAULT_MEMORY, "pcre2_compile"))
        return taken(__real_pcre2_compile_8(source, size, options, code, at, context));
    *code = 121; /* PCRE2_ERROR_HEAP_FAILED */
    *at = 0;
    return NULL;
}

WRAP(void *, mmap64, (void *address, size_t size, int protection, int flags, int fd, off_t offset))
{
    void *memory =
        fails(FAULT_MEMORY, "mmap") ? MAP_FAILED : __real_mmap64(address, size, protection, flags, fd, offset);
    if (memory != MAP_FAILED) count(&state.report.leaked_mapped_bytes, (long)size);
    return memory;
}

WRAP(int, munmap, (void *memory, size_t size))
{
    count(&state.report.leaked_mapped_bytes, -(long)size);
    return __real_munmap(memory, size);
}

/* A hint. Clearing huge pages would take most of each run's time. */
WRAP(int, madvise, (void *memory, size_t size, int advice))
{
    return advice == MADV_HUGEPAGE ? 0 : __real_madvise(memory, size, advice);
}

typedef struct {
    void *(*run)(void *);
    void *argument;
    int thread;
} thread_start;

static void *run_thread(void *argument)
{
    const thread_start start = *(thread_start *)argument;
    __real_free(argument);
    next_point.thread = start.thread;
    return start.run(start.argument);
}

WRAP(int, pthread_create, (pthread_t * id, const pthread_attr_t *attributes, void *(*run)(void *), void *argument))
{
    if (fails(FAULT_MEMORY, "pthread_create")) return EAGAIN;
    thread_start *start = __real_malloc(sizeof *start);
    *start = (thread_start){run, argument, ++state.n_threads};
    count(&state.report.leaked_threads, 1);
    return __real_pthread_create(id, attributes, run_thread, start);
}

WRAP(int, pthread_join, (pthread_t id, void **result))
{
    count(&state.report.leaked_threads, -1);
    return __real_pthread_join(id, result);
}

WRAP(int, open64, (const char *path, int flags, ...))
{
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return fails(FAULT_FILE, "open") ? -1 : __real_open64(path, flags, mode);
}

/* Nothing creates a file with this. */
WRAP(int, openat64, (int fd, const char *path, int flags, ...))
{
    return fails(FAULT_FILE, "openat") ? -1 : __real_openat64(fd, path, flags);
}

/* Half of the bytes reach the file. */
WRAP(ssize_t, write, (int fd, const void *data, size_t size))
{
    if (!fails(FAULT_FILE, "write")) return __real_write(fd, data, size);
    __real_write(fd, data, size / 2);
    errno = ENOSPC;
    return -1;
}

/* No power is cut here, so the disk is not waited for. */
WRAP(int, fsync, (int fd))
{
    (void)fd;
    return fails(FAULT_FILE, "fsync") ? -1 : 0;
}

WRAP(int, unlink, (const char *path))
{
    if (!fails(FAULT_FILE, "unlink")) return __real_unlink(path);
    pthread_mutex_lock(&mutex);
    state.report.refused_removal = true;
    pthread_mutex_unlock(&mutex);
    return -1;
}

static long count_descriptors(void)
{
    long n_open = 0;
    DIR *listing = __real_opendir("/proc/self/fd");
    while (__real_readdir64(listing)) n_open++;
    closedir(listing);
    return n_open;
}

static void leave(void *block)
{
    (void)block;
}

void faults_begin(fault_plan plan)
{
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
    next_point = (fault_point){0};
    state.plan = plan;
    state.report = (fault_report){.points = points, .leaked_descriptors = -count_descriptors()};
    state.n_threads = state.n_frames = 0;
    state.is_counting = state.may_fail = true;
}

void faults_cease(void)
{
    pthread_mutex_lock(&mutex);
    state.may_fail = false;
    pthread_mutex_unlock(&mutex);
}

fault_report faults_end(void)
{
    pthread_mutex_lock(&mutex);
    state.is_counting = state.may_fail = false;
    tdestroy(state.blocks, leave);
    state.blocks = NULL;
    state.report.leaked_descriptors += count_descriptors();
    const fault_report report = state.report;
    pthread_mutex_unlock(&mutex);
    return report;
}

void faults_print_stack(void)
{
    backtrace_symbols_fd(state.frames, state.n_frames, STDERR_FILENO);
}
