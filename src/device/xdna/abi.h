/* The part of Linux's amdxdna and DRM interfaces that troika calls. scripts/vendors/ pairs each name with the kernel's.
 * Fields named `zero...` must be zero. */
#ifndef TK_XDNA_ABI_H
#define TK_XDNA_ABI_H

#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>

typedef struct {
    int major, minor, patch;
    size_t name_size;
    char *name;
    size_t date_size;
    char *date;
    size_t summary_size;
    char *summary;
} tk_drm_version;

typedef struct {
    uint32_t handle, zero;
} tk_drm_close;

typedef struct {
    uint64_t handles, points;
    int64_t deadline_ns; /* on the monotonic clock */
    uint32_t count, flags, first_signalled, zero;
    uint64_t hint_ns;
} tk_drm_wait;

typedef struct {
    uint32_t what, size_bytes;
    uint64_t answer;
} tk_xdna_query;

typedef struct {
    uint16_t rows, first_row, dma_channels, locks, event_registers, padding[3];
} tk_xdna_tiles;

typedef struct {
    uint32_t column_bytes;
    uint16_t columns, rows;
    uint32_t version[2];
    tk_xdna_tiles cores, memories, shims;
} tk_xdna_array;

typedef struct {
    uint32_t major, minor, patch, build;
} tk_xdna_firmware;

typedef struct {
    uint64_t zero_flags, zero_address, size_bytes;
    uint32_t type, handle;
} tk_xdna_create_buffer;

typedef struct {
    uint64_t zero_extension, zero_flags;
    uint32_t handle, zero;
    uint64_t map_offset, host_address, device_address;
} tk_xdna_buffer_info;

typedef struct {
    uint64_t zero_extension, zero_flags, service;
    uint32_t queue_buffer, log_buffer, operations_per_cycle, n_tiles, memory_bytes, doorbell, handle, syncobj;
} tk_xdna_create_context;

typedef struct {
    uint32_t handle, zero;
} tk_xdna_destroy_context;

typedef struct {
    uint32_t handle, what;
    uint64_t value;
    uint32_t size_bytes, zero;
} tk_xdna_configure;

/* A list of compute units is this header, and then the units. */
typedef struct {
    uint16_t count, zero[3];
} tk_xdna_units;

typedef struct {
    uint32_t array_buffer;
    uint8_t function, zero[3];
} tk_xdna_unit;

typedef struct {
    uint64_t zero_extension, zero_flags;
    uint32_t context, type;
    uint64_t command, buffers; /* the first is a handle itself, the second points to some */
    uint32_t n_commands, n_buffers;
    uint64_t sequence;
} tk_xdna_execute;

#define TK_DRM_VERSION _IOWR('d', 0x00, tk_drm_version)
#define TK_DRM_CLOSE _IOW('d', 0x09, tk_drm_close)
#define TK_DRM_WAIT _IOWR('d', 0xca, tk_drm_wait)
#define TK_XDNA_CREATE_CONTEXT _IOWR('d', 0x40, tk_xdna_create_context)
#define TK_XDNA_DESTROY_CONTEXT _IOWR('d', 0x41, tk_xdna_destroy_context)
#define TK_XDNA_CONFIGURE _IOWR('d', 0x42, tk_xdna_configure)
#define TK_XDNA_CREATE_BUFFER _IOWR('d', 0x43, tk_xdna_create_buffer)
#define TK_XDNA_BUFFER_INFO _IOWR('d', 0x44, tk_xdna_buffer_info)
#define TK_XDNA_EXECUTE _IOWR('d', 0x46, tk_xdna_execute)
#define TK_XDNA_QUERY _IOWR('d', 0x47, tk_xdna_query)

#define TK_XDNA_NO_ADDRESS UINT64_MAX

typedef enum { TK_XDNA_SHARED = 1, TK_XDNA_HEAP = 2, TK_XDNA_IN_HEAP = 3, TK_XDNA_COMMAND = 4 } tk_xdna_buffer_type;

enum {
    TK_DRM_WAIT_FOR_SUBMIT = 2,
    TK_XDNA_QUERY_ARRAY = 1,
    TK_XDNA_QUERY_FIRMWARE = 8,
    TK_XDNA_CONFIGURE_UNITS = 0,
    TK_XDNA_EXECUTE_BUFFER = 0,
};

/* A command's first word holds its state, the number of words that follow, and its opcode. */
enum {
    TK_XDNA_STATE_MASK = 15,
    TK_XDNA_COUNT_SHIFT = 12,
    TK_XDNA_OPCODE_SHIFT = 23,
    TK_XDNA_START_UNIT = 0,
    TK_XDNA_STATE_NEW = 1,
    TK_XDNA_STATE_COMPLETED = 4,
    TK_XDNA_STATE_ERROR = 5,
    TK_XDNA_STATE_ABORTED = 6,
    TK_XDNA_STATE_TIMED_OUT = 8,
};

#endif
