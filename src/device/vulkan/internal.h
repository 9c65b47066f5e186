/* What the runner's files share. */
#ifndef TK_VK_INTERNAL_H
#define TK_VK_INTERNAL_H

#include "device/vulkan/runner.h"
#include "device/vulkan/stream.h"

/* For tk_vk_stream_order(): a bit for each slot, and these. */
#define TK_VK_SLOT(slot) ((uint64_t)1 << (slot))
#define TK_VK_PAGES TK_VK_SLOT(TK_SLOT_COUNT)
#define TK_VK_RECORDS TK_VK_SLOT(TK_SLOT_COUNT + 1)
#define TK_VK_PARTIALS TK_VK_SLOT(TK_SLOT_COUNT + 2)
#define TK_VK_TILES TK_VK_SLOT(TK_SLOT_COUNT + 3)
#define TK_VK_CONVOLVED TK_VK_SLOT(TK_SLOT_COUNT + 4)
#define TK_VK_EVERYTHING UINT64_MAX

typedef struct {
    tk_vk_address weights, vector;
} tk_vk_operands;

typedef struct {
    tk_range rows, columns;
} tk_vk_box;

typedef struct tk_vk_pages tk_vk_pages;

/* A matmul's inputs, as one of the shaders that make records takes them. */
typedef struct {
    tk_vk_shader shader;
    tk_slot slot;
    tk_vk_box box;
    int n_parts;
} tk_vk_recorded;

/* One submission, all of one micro-batch. */
typedef struct {
    const tk_micro_batch *batch;
    tk_vk_box written[TK_MAX_DEVICES][TK_SLOT_COUNT];  /* by copy, where the activations are not shared */
    tk_vk_address records, partials, tiles, convolved; /* once they are needed */
    tk_vk_place logits;                                /* likewise */
    tk_vk_recorded recorded;                           /* what the records hold; no parts for nothing */
    int tile_rows;        /* that the experts' choices were cut for; 0 if they are yet to be */
    double multiply_adds; /* since the last flush */
} tk_vk_job;

struct tk_vk_runner {
    tk_vk_runner_options options;
    tk_vk_gpu *gpu;
    const tk_host *host;
    const tk_model *model;
    tk_vk_stream *stream;
    tk_vk_arena lasting, scratch; /* in the GPU's memory; the second is for one job */

    int n_resident; /* it has what the operations before this one need */
    tk_vk_operands *operands;
    tk_vk_address tables[TK_TYPE_COUNT];
    tk_vk_place working; /* the host's working memory, or a copy laid out alike */
    tk_vk_pages *pages;
    void *embedding_row;
    int *choices; /* room for a micro-batch's */
    tk_vk_job job;
};

/* residence.c. Leaves what remains of the allowance in `spare_bytes`. */
tk_status tk_vk_settle(tk_vk_runner *runner, size_t *spare_bytes, tk_error *err);

/* activations.c. Rows count from the micro-batch's first, and strides are in vectors of four. */
tk_vk_place tk_vk_row(const tk_vk_runner *runner, int copy, tk_slot slot, int row);
tk_vk_place tk_vk_rotation(const tk_vk_runner *runner, int rope, int row);
float *tk_vk_host_row(const tk_vk_runner *runner, int copy, tk_slot slot, int row);
uint32_t tk_vk_stride(const tk_vk_runner *runner, tk_slot slot);
void tk_vk_send_inputs(tk_vk_runner *runner, const tk_submission *submission);
void tk_vk_fetch_outputs(tk_vk_runner *runner, const tk_submission *submission);
void tk_vk_fetch_hidden(tk_vk_runner *runner, const tk_op *op);
tk_vk_place tk_vk_take_scratch(tk_vk_runner *runner, size_t size_bytes); /* nowhere after a failure */

/* pages.c. The tokens are some of one span's, and the first is in `row` of the slots. */
typedef struct {
    int span, row, position, n_tokens;
} tk_vk_tokens;

tk_status tk_vk_pages_create(tk_vk_runner *runner, size_t allowance_bytes, tk_vk_pages **out, tk_error *err);
void tk_vk_pages_destroy(tk_vk_pages *pages);
void tk_vk_pages_begin(tk_vk_pages *pages);
/* Makes the positions of `needed` current on the GPU. */
tk_vk_span tk_vk_pages_open(tk_vk_pages *pages, const tk_layer *layer, tk_vk_tokens tokens, tk_range needed);
/* After a KV write's dispatches; after a job that has succeeded; and after one that may have been left undone. */
void tk_vk_pages_written(tk_vk_pages *pages, const tk_op *op, tk_vk_tokens tokens);
void tk_vk_pages_deliver(tk_vk_pages *pages);
void tk_vk_pages_forget(tk_vk_pages *pages);

/* The files in ops/ each record some kinds of work, and say how much scratch memory that takes. */

/* matmul.c. It may fuse the next piece of work, and says how many it took. */
int tk_vk_matmul(tk_vk_runner *runner, const tk_work *work, int n_work);
size_t tk_vk_records_bytes(const tk_setup *setup, int n_rows);

/* experts.c. The second gives a matmul its tiles, and returns how many there may be. The third is for after it. */
void tk_vk_route(tk_vk_runner *runner, const tk_work *work);
int tk_vk_sort_choices(tk_vk_runner *runner, const tk_op *op, int tile_rows, struct tk_vk_matmul *matmul);
void tk_vk_fetch_choices(tk_vk_runner *runner, const tk_work *work);
size_t tk_vk_tiles_bytes(const tk_model *model, int n_rows);

/* attention.c */
void tk_vk_kv_write(tk_vk_runner *runner, const tk_work *work);
void tk_vk_attention(tk_vk_runner *runner, const tk_work *work);
size_t tk_vk_partials_bytes(const tk_model *model);

/* recurrent.c */
void tk_vk_recur(tk_vk_runner *runner, const tk_work *work);
size_t tk_vk_convolved_bytes(const tk_model *model, int n_rows);

/* rows.c */
void tk_vk_along_rows(tk_vk_runner *runner, const tk_work *work);
uint32_t tk_vk_combination_of(const tk_op *op); /* TK_VK_STORE if it is none that a matmul can fuse */

#endif
