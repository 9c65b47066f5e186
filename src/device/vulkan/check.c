#include "device/vulkan/check.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/random.h"
#include "device/cpu/cpu.h"

enum { ROWS = 100, FIRST_ROW = 2, MOST_OPS = 16, N_KV_HEADS = 2, N_SPANS = 3, SPAN_PAGES = 3, LONGEST_VECTOR = 1024 };

/* Weights as halves, in cooperative matrices, differ by 2e-3 when rounded to nearest. Drivers may truncate. */
#define TOLERANCE 1e-2

static const tk_cores one_core = {.threads = 1};

/* The CPU's data, or the GPU's. Both are filled from the same seed. */
typedef struct {
    tk_host *host;
    uint8_t *kv, *pages[N_SPANS][SPAN_PAGES];
    tk_span spans[N_SPANS];
    tk_micro_batch batch;
} side;

typedef struct {
    const tk_vk_runner_options *options;
    tk_model model;
    tk_op ops[MOST_OPS];
    tk_layer layers[2];
    tk_matrix matrix;
    tk_type type;
    float vector[LONGEST_VECTOR];
    tk_span spans[N_SPANS];
    tk_work work[MOST_OPS];
    int n_work;
    side cpu, gpu;
} trial;

static float random_float(tk_random *random)
{
    return (float)(2 * tk_random_unit(random) - 1);
}

static void fill_weights(const tk_packed *weights, tk_random *random)
{
    const size_t size_bytes = tk_packed_bytes(weights);
    const size_t block_bytes = (size_t)tk_type_describe(weights->type).block_bytes * TK_PANEL_COLUMNS;
    const size_t halves_bytes = (size_t)tk_layout_of(weights->type).n_halves * 2 * TK_PANEL_COLUMNS;
    for (size_t at = 0; at < size_bytes; at += 4) {
        uint32_t word = (uint32_t)tk_random_next(random);
        const uint32_t first = tk_float_bits(random_float(random));
        if (weights->type == TK_F32)
            word = first;
        else if (weights->type == TK_BF16)
            word = first >> 16 | (tk_float_bits(random_float(random)) & 0xffff0000);
        else if (at % block_bytes < halves_bytes)
            word = tk_f16_from_float(tk_float_from_bits(first)) | (uint32_t)tk_f16_from_float(random_float(random))
                                                                      << 16;
        memcpy(weights->panels + at, &word, sizeof word);
    }
}

/* Whole numbers whose every group holds a 127 beside a 0, times a power of two for each slab. Every way of quantising
 * them is exact, so that a difference is a fault and not a rounding. */
static float exact_input(int row, int column, tk_random *random)
{
    const int code = column % TK_GROUP == 6 ? 127 : column % TK_GROUP == 7 ? 0 : tk_random_int(random, -63, 63);
    return ldexpf((float)code, -5 - (row + column / TK_SLAB) % 3);
}

static void fill_activations(const tk_host *host, tk_random *random)
{
    const tk_model *model = host->setup.model;
    for (int row = 0; row < ROWS; row++) {
        for (tk_slot slot = 0; slot < TK_SLOT_COUNT; slot++)
            for (int i = 0; i < model->slot_widths[slot]; i++)
                host->slots[0][slot].rows[row * host->slots[0][slot].stride + i] = exact_input(row, i, random);
        for (const tk_rope *rope = model->ropes; rope < model->ropes + model->n_ropes; rope++) {
            float *cosines = host->rotations[rope - model->ropes] + row * 2 * rope->dims, *sines = cosines + rope->dims;
            for (int j = 0; j < rope->dims / 2; j++) {
                const int first = rope->adjacent ? 2 * j : j, second = first + (rope->adjacent ? 1 : rope->dims / 2);
                cosines[first] = cosines[second] = random_float(random);
                sines[second] = random_float(random);
                sines[first] = -sines[second];
            }
        }
    }
}

static size_t kv_bytes(const trial *t)
{
    return t->model.kv.page_bytes * N_SPANS * SPAN_PAGES;
}

/* Unwritten tokens are NaN, and the pages lie in reverse. */
static void fill_pages(const trial *t, side *s, tk_random *random)
{
    uint8_t *page = (uint8_t *)memset(s->kv, 0xff, kv_bytes(t)) + kv_bytes(t);
    for (int span = 0; span < N_SPANS; span++) {
        for (int i = 0; i < SPAN_PAGES; i++) s->pages[span][i] = page -= t->model.kv.page_bytes;
        for (int depth = 0; depth < t->spans[span].depth; depth++)
            for (const tk_layer *layer = t->layers; layer < t->layers + TK_COUNT(t->layers); layer++) {
                float both[2 * N_KV_HEADS * TK_MAX_HEAD_DIM];
                const int width = N_KV_HEADS * layer->head_dim;
                for (int i = 0; i < 2 * width; i++) both[i] = 2 * random_float(random);
                tk_kv_write(t->options->kernels, &t->model.kv, s->pages[span], depth, layer, both, both + width);
            }
    }
}

static tk_status fill_side(const trial *t, side *s, tk_mapper *mapper, tk_error *err)
{
    const tk_setup setup = {&t->model, &t->type, ROWS, 1, .mapper = mapper};
    TK_TRY(tk_host_create(&setup, &one_core, NULL, &s->host, err));
    s->kv = tk_mapper_map(mapper, kv_bytes(t), false);
    if (!s->kv) return tk_fail_memory(err, "checking the GPU");
    tk_random random = {0};
    if (t->model.n_matrices) fill_weights(s->host->weights, &random);
    fill_activations(s->host, &random);
    fill_pages(t, s, &random);

    s->batch = (tk_micro_batch){s->spans, N_SPANS, .first_row = FIRST_ROW};
    for (int i = 0; i < N_SPANS; i++) {
        static const int32_t tokens[ROWS];
        s->spans[i] = t->spans[i];
        s->spans[i].pages = s->pages[i];
        s->spans[i].tokens = tokens;
        s->batch.n_rows += s->spans[i].length;
        s->batch.n_outputs += s->spans[i].n_outputs;
    }
    return TK_OK;
}

static void free_side(const trial *t, side *s)
{
    if (s->host) tk_mapper_unmap(s->host->setup.mapper, s->kv, kv_bytes(t));
    tk_host_destroy(s->host);
}

static void note_nothing(tk_submission *submission)
{
    (void)submission;
}

/* Without work of its own, a trial does every operation whole. */
static tk_submission submission_for(trial *t, const side *s)
{
    for (int i = 0; i < t->n_work; i++) t->work[i].batch = &s->batch;
    for (int i = 0; !t->n_work && i < t->model.n_ops; i++) t->work[i] = tk_whole_work(&t->model, &s->batch, i);
    return (tk_submission){t->work, t->n_work ? t->n_work : t->model.n_ops, .done = note_nothing};
}

static tk_status run_on_cpu(trial *t, tk_error *err)
{
    tk_device *cpu;
    TK_TRY(fill_side(t, &t->cpu, NULL, err));
    TK_TRY(tk_cpu_create(&one_core, NULL, t->options->kernels, false, &cpu, err));
    const tk_status status = cpu->methods->prepare(cpu, t->cpu.host, err);
    tk_submission submission = submission_for(t, &t->cpu);
    if (status == TK_OK) {
        cpu->methods->submit(cpu, &submission);
        cpu->methods->work(cpu);
    }
    cpu->methods->destroy(cpu);
    return status;
}

static tk_status run_on_gpu(trial *t, tk_error *err)
{
    tk_vk_runner *runner;
    TK_TRY(fill_side(t, &t->gpu, &t->options->sharing->mapper, err));
    TK_TRY(tk_vk_runner_create(t->options, t->gpu.host, &runner, err));
    const tk_submission submission = submission_for(t, &t->gpu);
    const tk_status status = tk_vk_runner_run(runner, &submission, err);
    tk_vk_runner_destroy(runner);
    return status;
}

/* Over all rows of the workspace, so that a write outside the work shows too. */
static double difference_in(const trial *t, tk_slot slot)
{
    const tk_rows cpu = t->cpu.host->slots[0][slot], gpu = t->gpu.host->slots[0][slot];
    const int width = t->model.slot_widths[slot];
    double worst = 0;
    for (size_t at = 0; width && at < ROWS * cpu.stride; at += cpu.stride) {
        double squares = 1e-30, largest = 0;
        for (size_t i = at; i < at + width; i++) {
            const double difference = fabs((double)cpu.rows[i] - gpu.rows[i]);
            squares += (double)cpu.rows[i] * cpu.rows[i];
            largest = isfinite(difference) ? fmax(largest, difference) : INFINITY;
        }
        worst = fmax(worst, largest / sqrt(squares / width));
    }
    return worst;
}

static tk_status compare(trial *t, const char *subject, double *error, tk_error *err)
{
    tk_status status = run_on_cpu(t, err);
    if (status == TK_OK) status = run_on_gpu(t, err);
    *error = 0;
    for (tk_slot slot = 0; status == TK_OK && slot < TK_SLOT_COUNT; slot++)
        *error = fmax(*error, difference_in(t, slot));
    free_side(t, &t->cpu);
    free_side(t, &t->gpu);
    if (*error <= TOLERANCE) return status;
    return tk_fail(err, TK_INVALID, "its results for %s differ from the CPU's by %.2g of their size", subject, *error);
}

static void begin(trial *t, const tk_vk_runner_options *options, tk_vk_heads heads)
{
    const tk_layer layer = {.n_heads = N_KV_HEADS * heads.group, .n_kv_heads = N_KV_HEADS, .head_dim = heads.head_dim};
    *t = (trial){options, .layers = {layer, layer}};
    t->layers[1].window = 70;
    t->model = (tk_model){.n_layers = TK_COUNT(t->layers),
                          .norm_epsilon = 0.01F,
                          .layers = t->layers,
                          .ops = t->ops,
                          .matrices = &t->matrix};
    tk_model_set_cache_type(&t->model, false);
    tk_random random = {1};
    for (int i = 0; i < LONGEST_VECTOR; i++) t->vector[i] = 2 * random_float(&random);
}

static tk_op *add_op(trial *t, tk_op_kind kind, tk_slot out, tk_slot in, tk_slot other)
{
    tk_op *op = &t->ops[t->model.n_ops++];
    *op = tk_op_make(t->model.slot_widths, kind, "a check", out, in, other);
    op->matrix = 0;
    if (kind == TK_OP_NORM || kind == TK_OP_MATMUL) op->vector = t->vector;
    op->vector_floats = TK_MIN(op->out_width, LONGEST_VECTOR);
    return op;
}

tk_status tk_vk_check_matmul(const tk_vk_runner_options *options, tk_type type, int most_rows, double *error,
                             tk_error *err)
{
    /* One piece for each shader. Rows, columns and a float type's inputs all end within a tile. */
    const int k = 5 * TK_SLAB + (tk_type_is_float(type) ? 20 : 0), n = 179, piece_rows[] = {1, 5, 13, 67};
    trial t;
    begin(&t, options, (tk_vk_heads){1, 4});
    t.type = type;
    t.matrix = (tk_matrix){.type = type, .k = k, .n = n};
    t.model.n_matrices = 1;
    t.model.slot_widths[TK_SLOT_NORMED] = k;
    t.model.slot_widths[TK_SLOT_GATE] = n;
    add_op(&t, TK_OP_MATMUL, TK_SLOT_GATE, TK_SLOT_NORMED, TK_SLOT_NORMED);
    for (int i = 0, *end = &t.spans[0].length; i < 4 && (!i || piece_rows[i - 1] < most_rows); i++) {
        const tk_range m = {*end, *end + piece_rows[i]};
        t.work[t.n_work++] = (tk_work){.m = m, .n = {TK_COLUMN_STEP, n}, .k = {i < 2 ? 0 : (i + 1) * TK_SLAB, k}};
        *end = m.end;
    }
    return compare(&t, tk_type_describe(type).name, error, err);
}

tk_status tk_vk_check_layer(const tk_vk_runner_options *options, tk_vk_heads heads, double *error, tk_error *err)
{
    trial t;
    begin(&t, options, heads);
    tk_model *model = &t.model;
    int *widths = model->slot_widths;
    widths[TK_SLOT_RESIDUAL] = widths[TK_SLOT_NORMED] = widths[TK_SLOT_GATE] = widths[TK_SLOT_UP] = 580;
    widths[TK_SLOT_QUERY] = widths[TK_SLOT_ATTENDED] = widths[TK_SLOT_BRANCH] = t.layers->n_heads * heads.head_dim;
    widths[TK_SLOT_KEY] = widths[TK_SLOT_VALUE] = N_KV_HEADS * heads.head_dim;
    model->ropes[0] = (tk_rope){.dims = heads.head_dim};
    model->ropes[1] = (tk_rope){.dims = heads.head_dim / 2, .adjacent = true};
    model->n_ropes = 2;
    /* A step of decoding, a prompt that crosses a page, and a new one. */
    t.spans[0] = (tk_span){.depth = 150, .length = 1, .n_outputs = 1};
    t.spans[1] = (tk_span){.depth = 110, .length = 22, .n_outputs = 19};
    t.spans[2] = (tk_span){.depth = 0, .length = 18, .n_outputs = 1};

    add_op(&t, TK_OP_NORM, TK_SLOT_NORMED, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL)->norm_width = widths[TK_SLOT_NORMED];
    add_op(&t, TK_OP_SWIGLU, TK_SLOT_GATE, TK_SLOT_GATE, TK_SLOT_NORMED);
    add_op(&t, TK_OP_GEGLU, TK_SLOT_UP, TK_SLOT_UP, TK_SLOT_NORMED);
    add_op(&t, TK_OP_ADD, TK_SLOT_RESIDUAL, TK_SLOT_RESIDUAL, TK_SLOT_NORMED);
    add_op(&t, TK_OP_NORM, TK_SLOT_QUERY, TK_SLOT_QUERY, TK_SLOT_QUERY)->norm_width = heads.head_dim;
    add_op(&t, TK_OP_ROPE, TK_SLOT_QUERY, TK_SLOT_QUERY, TK_SLOT_QUERY);
    add_op(&t, TK_OP_ROPE, TK_SLOT_KEY, TK_SLOT_KEY, TK_SLOT_KEY)->rope = 1;
    for (int layer = 0; layer < model->n_layers; layer++) {
        add_op(&t, TK_OP_KV_WRITE, TK_SLOT_KEY, TK_SLOT_KEY, TK_SLOT_VALUE)->layer = layer;
        if (layer) add_op(&t, TK_OP_SELECT, TK_SLOT_QUERY, TK_SLOT_QUERY, TK_SLOT_QUERY)->outputs_only = true;
        tk_op *op =
            add_op(&t, TK_OP_ATTENTION, layer ? TK_SLOT_BRANCH : TK_SLOT_ATTENDED, TK_SLOT_QUERY, TK_SLOT_QUERY);
        op->layer = layer;
        op->outputs_only = layer;
        op->scale = 1 / sqrtf((float)heads.head_dim);
    }
    return compare(&t, "norms, RoPE and attention", error, err);
}
