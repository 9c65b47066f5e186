/* Between the stand-in's parts: system.c takes the C library's calls, driver.c answers them, array.c carries
 * out a job's instructions, and cores.c computes. */
#ifndef XDNA_INTERNAL_H
#define XDNA_INTERNAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include "stand_in.h"

#define HIDDEN __attribute__((visibility("hidden")))
#define REQUIRE(condition, ...) ((condition) ? (void)0 : refuse(__VA_ARGS__))

HIDDEN _Noreturn void refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

HIDDEN extern xdna_counts counts;
HIDDEN extern int fault_number;
HIDDEN bool has_fault(const char *name);
HIDDEN bool is_due(const char *name, int time);

/* The C library's own. */
HIDDEN void *system_map(void *address, size_t size, int protection, int flags, int fd, off_t offset);
HIDDEN int system_unmap(void *address, size_t size);

enum { MOST_CLIENTS = 4 };

/* The others act on the selected client. Each returns 0 or an errno. */
HIDDEN void driver_select(int index);
HIDDEN void driver_open(int fd);
HIDDEN void driver_close(void);
HIDDEN int driver_ioctl(uint32_t request, uint8_t *argument);
HIDDEN int driver_map(void *address, size_t size, int protection, int flags, off_t offset, void **out);
HIDDEN bool driver_flush(const uint8_t *start, size_t size); /* false if the range is in none of its buffers */
HIDDEN void driver_note_unmap(const void *address, size_t size);

/* From an operand's address to the end of its buffer, as the NPU sees it. */
typedef struct {
    uint8_t *bytes;
    size_t size;
} extent;

/* Returns false if the job would never end. */
HIDDEN bool array_run(extent image, extent stream, const extent operands[3]);

enum { COLUMNS = 8, CORE_ROWS = 4, TILE_ROWS = 128, DEPTH = 64, WIDTH = 64 };
enum { INPUT_TILE_SIZE = TILE_ROWS * DEPTH / 8 * 9, WEIGHT_TILE_SIZE = WIDTH * DEPTH / 8 * 9 };

/* Each row of cores has a tile of inputs, and each column a tile of weights. Every core adds their product to its sums.
 */
typedef float core_sums[TILE_ROWS][WIDTH];
HIDDEN void cores_multiply(const uint8_t *const inputs[CORE_ROWS], const uint8_t *const weights[COLUMNS],
                           core_sums sums[COLUMNS][CORE_ROWS]);

static inline uint64_t get(const uint8_t *bytes, size_t at, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, bytes + at, size);
    return value;
}

static inline void put(uint8_t *bytes, size_t at, size_t size, uint64_t value)
{
    memcpy(bytes + at, &value, size);
}

#endif
