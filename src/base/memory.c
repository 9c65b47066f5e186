#include "base/memory.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

#define HUGE_PAGE_BYTES (2 * TK_MIB)

void *tk_malloc(size_t size_bytes)
{
    return tk_realloc(NULL, size_bytes, 1);
}

void *tk_calloc(size_t count, size_t item_bytes)
{
    return calloc(TK_MAX(count, 1), TK_MAX(item_bytes, 1));
}

void *tk_realloc(void *old, size_t count, size_t item_bytes)
{
    return reallocarray(old, TK_MAX(count, 1), TK_MAX(item_bytes, 1));
}

char *tk_strdup(const char *text)
{
    return tk_strndup(text, strlen(text));
}

char *tk_strndup(const char *text, size_t size_bytes)
{
    char *copy = size_bytes < SIZE_MAX ? tk_malloc(size_bytes + 1) : NULL;
    if (!copy) return NULL;
    if (size_bytes) memcpy(copy, text, size_bytes);
    copy[size_bytes] = '\0';
    return copy;
}

char *tk_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    return size < 0 ? NULL : text;
}

void tk_free(void *memory)
{
    free(memory);
}

bool tk_reserve(void *array_address, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count <= *capacity) return true;
    const size_t wanted = TK_MAX(count, *capacity + *capacity / 2 + 8);
    void *array;
    memcpy(&array, array_address, sizeof array);
    array = tk_realloc(array, wanted, item_bytes);
    if (!array) return false;
    memcpy(array_address, &array, sizeof array);
    *capacity = wanted;
    return true;
}

static size_t whole_pages(size_t size_bytes)
{
    const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    return TK_ROUND_UP(TK_MAX(size_bytes, 1), page_bytes);
}

void *tk_map(size_t size_bytes, bool huge)
{
    if (size_bytes > SIZE_MAX / 2) return NULL;
    size_bytes = whole_pages(size_bytes);
    const size_t slack = huge ? HUGE_PAGE_BYTES : 0;
    char *memory =
        mmap(NULL, size_bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    if (!huge) return memory;

    const size_t head = -(uintptr_t)memory % HUGE_PAGE_BYTES;
    if (head) munmap(memory, head);
    munmap(memory + head + size_bytes, slack - head);
    madvise(memory + head, size_bytes, MADV_HUGEPAGE); /* a hint: small pages work too */
    return memory + head;
}

void tk_unmap(void *memory, size_t size_bytes)
{
    if (memory) munmap(memory, whole_pages(size_bytes));
}

void tk_discard(void *memory, size_t size_bytes)
{
    const size_t page_bytes = whole_pages(1), head = -(uintptr_t)memory % page_bytes;
    if (size_bytes < head + page_bytes) return;
    size_bytes = (size_bytes - head) / page_bytes * page_bytes;
    /* Otherwise the kernel would in time fill the hole again, to make a huge page. */
    madvise((char *)memory + head, size_bytes, MADV_NOHUGEPAGE);
    madvise((char *)memory + head, size_bytes, MADV_DONTNEED);
}
