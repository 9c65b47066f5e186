/* Records the GPU's work for one job, submits it, and waits on a timeline semaphore.
 *
 * The first failure sticks: later calls do nothing, and tk_vk_stream_finish() reports it. */
#ifndef TK_VK_STREAM_H
#define TK_VK_STREAM_H

#include "device/vulkan/pipelines.h"

typedef struct tk_vk_stream tk_vk_stream;

/* A wait that outlasts the GPU's patience fails, and leaves the GPU stuck. */
tk_status tk_vk_stream_create(tk_vk_gpu *gpu, tk_vk_pipelines *pipelines, tk_vk_stream **out, tk_error *err);
void tk_vk_stream_destroy(tk_vk_stream *stream);

void tk_vk_stream_begin(tk_vk_stream *stream, int most_marks);

/* Submits what is left, waits for all of it, and makes the deliveries. */
tk_status tk_vk_stream_finish(tk_vk_stream *stream, tk_error *err);

/* Submits the work so far. It waits only while the GPU has other parts of the job to go on with. */
void tk_vk_stream_flush(tk_vk_stream *stream);

/* Makes a caller's failure the stream's. `err` is read only then. Returns whether all is still well. */
bool tk_vk_stream_note(tk_vk_stream *stream, tk_status status, const tk_error *err);
bool tk_vk_stream_is_sound(const tk_vk_stream *stream);

/* Declares what the next commands read and write, as sets of bits that the caller defines. They run beside the earlier
 * ones unless they conflict. */
void tk_vk_stream_order(tk_vk_stream *stream, uint64_t reads, uint64_t writes);

typedef struct {
    int x, y, z;
} tk_vk_grid;

void tk_vk_stream_dispatch(tk_vk_stream *stream, tk_vk_variant variant, tk_vk_grid grid, const void *parameters,
                           size_t size_bytes);

/* Mapped memory that lasts until the next job begins; nowhere after a failure. */
tk_vk_place tk_vk_stream_stage(tk_vk_stream *stream, size_t size_bytes);

/* An upload reads `from` at once. What a download returns is filled when the job has finished. */
void tk_vk_stream_upload(tk_vk_stream *stream, tk_vk_place to, const void *from, size_t size_bytes);
const void *tk_vk_stream_download(tk_vk_stream *stream, tk_vk_place from, size_t size_bytes);

/* Rows for the host to copy out of staged memory, once the job has succeeded. */
typedef struct {
    float *to;
    const float *from;
    size_t to_stride, from_stride;
    int n_rows, width;
} tk_vk_delivery;

void tk_vk_stream_deliver(tk_vk_stream *stream, tk_vk_delivery delivery);

/* Takes the GPU's time when the work so far has ended, and returns the mark's number; -1 if it has no clock. After
 * the job, the time is given on tk_now_ns()'s clock. */
int tk_vk_stream_mark(tk_vk_stream *stream);
int64_t tk_vk_stream_mark_ns(const tk_vk_stream *stream, int mark);

#endif
