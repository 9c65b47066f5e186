#include "device/vulkan/stream.h"

#include <limits.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/util.h"

enum { RING = 3 }; /* one command buffer running, one queued behind it, and one being recorded */

#define SECOND_NS 1000000000U
#define STAGES (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT)
#define WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT)
#define READS (VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT)
#define KEPT_STAGING_BYTES (256 * TK_MIB)

struct tk_vk_stream {
    tk_vk_gpu *gpu;
    tk_vk_pipelines *pipelines;
    VkCommandPool pool;
    VkCommandBuffer ring[RING], commands; /* the one being recorded, or NULL */
    VkSemaphore timeline;
    uint64_t n_submitted;

    tk_status status;
    tk_error error;
    uint64_t reads, writes; /* since the last barrier */
    VkPipeline bound;
    tk_vk_arena staging;
    tk_vk_delivery *deliveries;
    size_t n_deliveries, delivery_capacity;

    VkQueryPool clock;
    uint64_t *ticks;
    size_t clock_capacity, tick_capacity;
    int n_marks, most_marks;
    int64_t begun_ns, ended_ns;
};

bool tk_vk_stream_note(tk_vk_stream *s, tk_status status, const tk_error *err)
{
    if (s->status == TK_OK && status != TK_OK) {
        s->status = status;
        s->error = *err;
    }
    return s->status == TK_OK;
}

bool tk_vk_stream_is_sound(const tk_vk_stream *s)
{
    return s->status == TK_OK;
}

static bool succeeds(tk_vk_stream *s, VkResult result, const char *doing_what)
{
    tk_error err;
    tk_vk_stream_note(s, tk_vk_status(result, doing_what, &err), &err);
    return result == VK_SUCCESS;
}

static VkResult create_objects(tk_vk_stream *s)
{
    const tk_vk_gpu *gpu = s->gpu;
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                          VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, gpu->adapter.queue_family};
    VkResult result = gpu->vk.CreateCommandPool(gpu->device, &pool, NULL, &s->pool);
    if (result != VK_SUCCESS) s->pool = VK_NULL_HANDLE; /* a failure leaves it undefined */
    const VkCommandBufferAllocateInfo ring = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL, s->pool,
                                              VK_COMMAND_BUFFER_LEVEL_PRIMARY, RING};
    if (result == VK_SUCCESS) result = gpu->vk.AllocateCommandBuffers(gpu->device, &ring, s->ring);
    if (result != VK_SUCCESS) return result;
    const VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, NULL,
                                            VK_SEMAPHORE_TYPE_TIMELINE, 0};
    const VkSemaphoreCreateInfo timeline = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type, 0};
    result = gpu->vk.CreateSemaphore(gpu->device, &timeline, NULL, &s->timeline);
    if (result != VK_SUCCESS) s->timeline = VK_NULL_HANDLE;
    return result;
}

tk_status tk_vk_stream_create(tk_vk_gpu *gpu, tk_vk_pipelines *pipelines, tk_vk_stream **out, tk_error *err)
{
    *out = NULL;
    tk_vk_stream *s = tk_calloc(1, sizeof *s);
    if (!s) return tk_fail_memory(err, "starting the GPU");
    s->gpu = gpu;
    s->pipelines = pipelines;
    s->staging = (tk_vk_arena){gpu, TK_VK_STAGING, .least_bytes = 4 * TK_MIB};
    const VkResult result = create_objects(s);
    if (result == VK_SUCCESS)
        *out = s;
    else
        tk_vk_stream_destroy(s);
    return tk_vk_status(result, "starting the GPU", err);
}

void tk_vk_stream_destroy(tk_vk_stream *s)
{
    if (!s) return;
    const tk_vk_gpu *gpu = s->gpu;
    if (!gpu->is_stuck) {
        gpu->vk.DestroyCommandPool(gpu->device, s->pool, NULL);
        gpu->vk.DestroySemaphore(gpu->device, s->timeline, NULL);
        gpu->vk.DestroyQueryPool(gpu->device, s->clock, NULL);
    }
    tk_vk_arena_reset(&s->staging, 0);
    tk_free(s->deliveries);
    tk_free(s->ticks);
    tk_free(s);
}

/* A lost device runs nothing any more. After any other failure it may. */
static void wait_for(tk_vk_stream *s, uint64_t n_ended)
{
    const VkSemaphoreWaitInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, NULL, 0, 1, &s->timeline, &n_ended};
    if (s->gpu->is_stuck) return;
    /* Counted a second at a time, so that a suspended process does not blame its GPU. */
    VkResult result;
    for (int left_s = INT_MAX; (result = s->gpu->vk.WaitSemaphores(s->gpu->device, &info, SECOND_NS)) == VK_TIMEOUT;) {
        const int patience_s = atomic_load(&s->gpu->patience_s);
        left_s = TK_MIN(left_s, patience_s) - 1;
        if (left_s <= 0) break;
        tk_error err;
        tk_vk_stream_note(s, tk_vk_pipelines_report(s->pipelines, &err), &err);
    }
    if (!succeeds(s, result, "running a job")) s->gpu->is_stuck = result != VK_ERROR_DEVICE_LOST;
}

static bool is_recording(tk_vk_stream *s)
{
    if (s->status != TK_OK || s->commands) return s->status == TK_OK;
    if (s->n_submitted >= RING) wait_for(s, s->n_submitted - RING + 1);
    VkCommandBuffer commands = s->ring[s->n_submitted % RING];
    const VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    if (s->status != TK_OK || !succeeds(s, s->gpu->vk.BeginCommandBuffer(commands, &info), "recording a job"))
        return false;
    s->commands = commands;
    s->bound = VK_NULL_HANDLE;
    return true;
}

static void start_clock(tk_vk_stream *s)
{
    const tk_vk_gpu *gpu = s->gpu;
    const uint32_t count = (uint32_t)s->most_marks;
    if (!tk_reserve(&s->ticks, &s->tick_capacity, count, sizeof *s->ticks))
        succeeds(s, VK_ERROR_OUT_OF_HOST_MEMORY, "tracing");
    if (count > s->clock_capacity) {
        gpu->vk.DestroyQueryPool(gpu->device, s->clock, NULL);
        const VkQueryPoolCreateInfo info = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                            .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = count};
        VkQueryPool clock;
        const bool is_made = succeeds(s, gpu->vk.CreateQueryPool(gpu->device, &info, NULL, &clock), "tracing");
        s->clock = is_made ? clock : VK_NULL_HANDLE;
        s->clock_capacity = is_made ? count : 0;
    }
    if (is_recording(s)) gpu->vk.CmdResetQueryPool(s->commands, s->clock, 0, count);
}

void tk_vk_stream_begin(tk_vk_stream *s, int most_marks)
{
    s->status = s->gpu->is_stuck ? tk_fail(&s->error, TK_IO, "an earlier job never ended") : TK_OK;
    s->reads = s->writes = 0;
    s->n_deliveries = 0;
    s->n_marks = 0;
    s->most_marks = s->gpu->adapter.timestamp_bits ? most_marks : 0;
    s->begun_ns = tk_now_ns();
    tk_vk_arena_reset(&s->staging, KEPT_STAGING_BYTES);
    if (s->most_marks) start_clock(s);
}

static void add_barrier(tk_vk_stream *s, VkPipelineStageFlags later_stages, VkAccessFlags later_accesses)
{
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, WRITES, later_accesses};
    if (is_recording(s))
        s->gpu->vk.CmdPipelineBarrier(s->commands, STAGES, later_stages, 0, 1, &barrier, 0, NULL, 0, NULL);
    s->reads = s->writes = 0;
}

void tk_vk_stream_order(tk_vk_stream *s, uint64_t reads, uint64_t writes)
{
    if (reads & s->writes || writes & (s->reads | s->writes)) add_barrier(s, STAGES, READS | WRITES);
    s->reads |= reads;
    s->writes |= writes;
}

void tk_vk_stream_flush(tk_vk_stream *s)
{
    const tk_vk_api *vk = &s->gpu->vk;
    VkCommandBuffer commands = s->commands;
    s->commands = NULL;
    if (!commands) return;
    if (s->status != TK_OK || !succeeds(s, vk->EndCommandBuffer(commands), "recording a job")) {
        vk->ResetCommandBuffer(commands, 0);
        return;
    }
    const uint64_t value = s->n_submitted + 1;
    const VkTimelineSemaphoreSubmitInfo timeline = {VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                                    .signalSemaphoreValueCount = 1, .pSignalSemaphoreValues = &value};
    const VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, &timeline,
                               .commandBufferCount = 1,       .pCommandBuffers = &commands,
                               .signalSemaphoreCount = 1,     .pSignalSemaphores = &s->timeline};
    if (succeeds(s, vk->QueueSubmit(s->gpu->queue, 1, &info, VK_NULL_HANDLE), "submitting a job")) s->n_submitted++;
}

tk_status tk_vk_stream_finish(tk_vk_stream *s, tk_error *err)
{
    const tk_vk_gpu *gpu = s->gpu;
    add_barrier(s, STAGES | VK_PIPELINE_STAGE_HOST_BIT,
                READS | WRITES | VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
    tk_vk_stream_flush(s);
    wait_for(s, s->n_submitted);
    s->ended_ns = tk_now_ns();
    if (s->status == TK_OK && s->n_marks)
        succeeds(s,
                 gpu->vk.GetQueryPoolResults(gpu->device, s->clock, 0, (uint32_t)s->n_marks,
                                             (size_t)s->n_marks * sizeof *s->ticks, s->ticks, sizeof *s->ticks,
                                             VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                 "tracing");
    if (s->status != TK_OK) {
        *err = s->error;
        return s->status;
    }
    for (size_t i = 0; i < s->n_deliveries; i++) {
        const tk_vk_delivery *d = &s->deliveries[i];
        for (int row = 0; row < d->n_rows; row++)
            memcpy(d->to + row * d->to_stride, d->from + row * d->from_stride, (size_t)d->width * sizeof(float));
    }
    return TK_OK;
}

void tk_vk_stream_dispatch(tk_vk_stream *s, tk_vk_variant variant, tk_vk_grid grid, const void *parameters,
                           size_t size_bytes)
{
    const tk_vk_api *vk = &s->gpu->vk;
    VkPipeline pipeline;
    tk_error err;
    if (!is_recording(s) || !tk_vk_stream_note(s, tk_vk_pipeline(s->pipelines, variant, &pipeline, &err), &err)) return;
    if (pipeline != s->bound) vk->CmdBindPipeline(s->commands, VK_PIPELINE_BIND_POINT_COMPUTE, s->bound = pipeline);
    vk->CmdPushConstants(s->commands, tk_vk_pipelines_layout(s->pipelines), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         (uint32_t)size_bytes, parameters);
    vk->CmdDispatch(s->commands, (uint32_t)grid.x, (uint32_t)grid.y, (uint32_t)grid.z);
}

tk_vk_place tk_vk_stream_stage(tk_vk_stream *s, size_t size_bytes)
{
    tk_vk_place place = {0};
    tk_error err;
    if (s->status == TK_OK) tk_vk_stream_note(s, tk_vk_arena_take(&s->staging, size_bytes, &place, &err), &err);
    return place;
}

static void copy(tk_vk_stream *s, tk_vk_place to, tk_vk_place from, size_t size_bytes)
{
    const VkBufferCopy region = {from.offset, to.offset, size_bytes};
    if (is_recording(s)) s->gpu->vk.CmdCopyBuffer(s->commands, from.buffer, to.buffer, 1, &region);
}

void tk_vk_stream_upload(tk_vk_stream *s, tk_vk_place to, const void *from, size_t size_bytes)
{
    const tk_vk_place staged = tk_vk_stream_stage(s, size_bytes);
    if (staged.host) memcpy(staged.host, from, size_bytes);
    copy(s, to, staged, size_bytes);
}

const void *tk_vk_stream_download(tk_vk_stream *s, tk_vk_place from, size_t size_bytes)
{
    const tk_vk_place staged = tk_vk_stream_stage(s, size_bytes);
    copy(s, staged, from, size_bytes);
    return staged.host;
}

void tk_vk_stream_deliver(tk_vk_stream *s, tk_vk_delivery delivery)
{
    if (tk_reserve(&s->deliveries, &s->delivery_capacity, s->n_deliveries + 1, sizeof delivery))
        s->deliveries[s->n_deliveries++] = delivery;
    else
        succeeds(s, VK_ERROR_OUT_OF_HOST_MEMORY, "recording a job");
}

int tk_vk_stream_mark(tk_vk_stream *s)
{
    if (s->n_marks == s->most_marks || !is_recording(s)) return -1;
    s->gpu->vk.CmdWriteTimestamp(s->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, s->clock, (uint32_t)s->n_marks);
    return s->n_marks++;
}

/* The last mark is taken to be when the wait ended, which is late by one wake-up. */
int64_t tk_vk_stream_mark_ns(const tk_vk_stream *s, int mark)
{
    const tk_vk_adapter *adapter = &s->gpu->adapter;
    const uint64_t ticks = (s->ticks[s->n_marks - 1] - s->ticks[mark]) & UINT64_MAX >> (64 - adapter->timestamp_bits);
    const double before_end_ns = (double)ticks * adapter->properties.limits.timestampPeriod;
    return before_end_ns < (double)(s->ended_ns - s->begun_ns) ? s->ended_ns - (int64_t)before_end_ns : s->begun_ns;
}
