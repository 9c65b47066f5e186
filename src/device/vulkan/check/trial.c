#include "device/vulkan/check/trial.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/random.h"
#include "device/cpu/cpu.h"
#include "kernel/block.h"

enum { FIRST_ROW = 2, SPARE_ROWS = 4, N_SPANS = TK_VK_TRIAL_SPANS, SPAN_PAGES = 3, LARGEST_BLOCK_BYTES = 256 };

/* Weights as halves, in cooperative matrices, differ by 2e-3 when rounded to nearest. Drivers may truncate. */
#define TOLERANCE 1e-2

static const tk_cores one_core = {.threads = 1};

/* The CPU's data, or the GPU's. Both are filled from the same seed. */
typedef struct {
    tk_host *host;
    uint8_t *kv, *pages[N_SPANS][SPAN_PAGES];
    uint8_t *blocks;                        /* of the states */
    tk_recurrent_state *states[N_SPANS][2]; /* before and after */
    tk_span spans[N_SPANS];
    tk_expert_routing routing;
    tk_micro_batch batch;
} side;

typedef tk_vk_trial trial;

static float random_float(tk_random *random)
{
    return (float)(2 * tk_random_unit(random) - 1);
}

static float random_scale(const trial *t, tk_random *random)
{
    const float x = random_float(random);
    return t->has_subnormal_scales ? ldexpf(x + copysignf(1, x), -16) : x;
}

static void fill_block(const trial *t, tk_type type, tk_random *random, uint8_t *block)
{
    const tk_block_layout layout = tk_layout_of(type);
    const float value = random_scale(t, random);
    if (tk_type_is_float(type)) {
        const uint32_t bits =
            type == TK_F16 ? tk_f16_from_float(value) : tk_float_bits(value) >> (type == TK_BF16) * 16;
        memcpy(block, &bits, sizeof bits);
        return;
    }
    for (int at = 0; at < tk_type_describe(type).block_bytes; at += sizeof(uint64_t))
        memcpy(block + at, &(uint64_t){tk_random_next(random)}, sizeof(uint64_t));
    tk_block_set_scale(type, block, value);
    if (layout.has_minimum)
        memcpy(block + layout.halves_at + 2, &(uint16_t){tk_f16_from_float(random_scale(t, random))}, 2);
}

static void fill_weights(const trial *t, const tk_packed *weights, tk_random *random)
{
    const tk_type_info type = tk_type_describe(weights->type);
    uint8_t rows[(TK_PANEL_COLUMNS + 1) * LARGEST_BLOCK_BYTES];
    for (size_t at = 0; at < tk_packed_bytes(weights); at += (size_t)TK_PANEL_COLUMNS * type.block_bytes) {
        for (int row = 0; row < TK_PANEL_COLUMNS; row++)
            fill_block(t, weights->type, random, rows + row * type.block_bytes);
        tk_panel_pack(weights->type, rows, TK_PANEL_COLUMNS, type.block_inputs, weights->panels + at);
    }
}

/* Whole numbers whose every group holds a 127 beside a 0, times a power of two for each slab. Every way of quantising
 * them is exact, so that a difference is a fault and not a rounding. The roomy formats allow a 127 only in a group's
 * second half. */
static float exact_input(int row, int column, tk_random *random)
{
    const int code = column % TK_GROUP == 22 ? 127 : column % TK_GROUP == 23 ? 0 : tk_random_int(random, -63, 63);
    return ldexpf((float)code, -5 - (row + column / TK_SLAB) % 3);
}

static void fill_activations(const tk_host *host, tk_random *random)
{
    const tk_model *model = host->setup.model;
    for (int row = 0; row < host->setup.max_rows; row++) {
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
                float both[2 * TK_VK_TRIAL_KV_HEADS * TK_MAX_HEAD_DIM];
                const int width = layer->n_kv_heads * layer->head_dim;
                for (int i = 0; i < 2 * width; i++) both[i] = 2 * random_float(random);
                tk_kv_write(t->options->kernels, &t->model.kv, s->pages[span], depth, layer, both, both + width);
            }
    }
}

/* Each state is one page. */
static size_t state_bytes(const trial *t)
{
    const tk_recurrent_shape *shape = &t->model.recurrent;
    return shape->n_layers ? shape->n_layers * shape->n_value_heads * tk_recurrent_block_bytes(shape) : 0;
}

/* In a real state, the columns past the last value are zero, and heads with one key remember the same keys. */
static void make_possible(const tk_recurrent_shape *shape, const tk_recurrent_state *state, int index)
{
    float *block = tk_recurrent_block(state, index);
    const size_t matrix_floats = tk_recurrent_matrix_floats(shape);
    for (size_t at = 0; at < matrix_floats; at++) {
        const size_t column = at / TK_DELTA_COLUMNS / shape->key_dim * TK_DELTA_COLUMNS + at % TK_DELTA_COLUMNS;
        if (column >= (size_t)shape->value_dim) block[at] = 0;
    }
    const int head = index % shape->n_value_heads, sharing = shape->n_value_heads / shape->n_key_heads;
    const int first = shape->tiled ? head % shape->n_key_heads : head - head % sharing;
    for (int age = 0; age < shape->taps - 1; age++) {
        const size_t at = matrix_floats + (size_t)age * tk_recurrent_head_inputs(shape);
        memmove(block + at, tk_recurrent_block(state, index - head + first) + at, 2 * sizeof(float) * shape->key_dim);
    }
}

/* The first span writes a new state, the second rewrites its own, and one at depth 0 has none before. */
static bool fill_states(const trial *t, side *s, tk_mapper *mapper, tk_random *random)
{
    s->blocks = tk_mapper_map(mapper, 2 * N_SPANS * state_bytes(t), false);
    if (!s->blocks) return false;
    for (size_t i = 0; i < 2 * N_SPANS * state_bytes(t) / sizeof(float); i++)
        ((float *)s->blocks)[i] = random_float(random);
    const tk_recurrent_shape *shape = &t->model.recurrent;
    for (int i = 0; i < 2 * N_SPANS; i++) {
        tk_recurrent_state *state = s->states[i / 2][i % 2] = tk_calloc(1, sizeof *state + sizeof *state->pages);
        if (!state) return false;
        state->layout = tk_recurrent_lay_out(shape, state_bytes(t));
        state->pages[0] = s->blocks + i * state_bytes(t);
        for (int block = 0; shape->key_dim && block < state->layout.n_blocks; block++)
            make_possible(shape, state, block);
    }
    for (int i = 0; i < N_SPANS; i++) {
        s->spans[i].before = s->spans[i].depth ? s->states[i][i == 1] : NULL;
        s->spans[i].after = s->states[i][1];
    }
    return true;
}

static tk_status fill_side(const trial *t, side *s, tk_mapper *mapper, tk_error *err)
{
    s->batch = (tk_micro_batch){s->spans, .first_row = FIRST_ROW, .routing = &s->routing};
    for (int i = 0; i < N_SPANS && t->spans[i].length; i++) {
        s->spans[s->batch.n_spans++] = t->spans[i];
        s->spans[i].pages = s->pages[i];
        s->batch.n_rows += s->spans[i].length;
        s->batch.n_outputs += s->spans[i].n_outputs;
    }
    const tk_setup setup = {&t->model, t->types, s->batch.n_rows + SPARE_ROWS, 1, .mapper = mapper};
    TK_TRY(tk_host_create(&setup, &one_core, NULL, &s->host, err));
    tk_random random = {0};
    for (int i = 0; i < t->model.n_matrices; i++) fill_weights(t, &s->host->weights[i], &random);
    fill_activations(s->host, &random);
    if (kv_bytes(t)) s->kv = tk_mapper_map(mapper, kv_bytes(t), false);
    if (s->kv) fill_pages(t, s, &random);
    if ((kv_bytes(t) && !s->kv) || (state_bytes(t) && !fill_states(t, s, mapper, &random)))
        return tk_fail_memory(err, "checking the GPU");
    return TK_OK;
}

static void free_side(const trial *t, side *s)
{
    if (s->kv) tk_mapper_unmap(s->host->setup.mapper, s->kv, kv_bytes(t));
    if (s->blocks) tk_mapper_unmap(s->host->setup.mapper, s->blocks, 2 * N_SPANS * state_bytes(t));
    for (int i = 0; i < 2 * N_SPANS; i++) tk_free(s->states[i / 2][i % 2]);
    tk_host_destroy(s->host);
}

static tk_submission submission_for(trial *t, const side *s)
{
    for (int i = 0; i < t->n_work; i++) t->work[i].batch = &s->batch;
    for (int i = 0; !t->n_work && i < t->model.n_ops; i++) t->work[i] = tk_whole_work(&t->model, &s->batch, i);
    return (tk_submission){t->work, .n_work = t->n_work ? t->n_work : t->model.n_ops};
}

static tk_status run_on_cpu(trial *t, side *s, tk_error *err)
{
    tk_device *cpu;
    TK_TRY(fill_side(t, s, NULL, err));
    TK_TRY(tk_cpu_create(&one_core, NULL, t->options->kernels, false, &cpu, err));
    tk_status status = cpu->methods->prepare(cpu, s->host, err);
    const tk_submission submission = submission_for(t, s);
    if (status == TK_OK) status = cpu->methods->run(cpu, &submission, err);
    cpu->methods->destroy(cpu);
    return status;
}

static tk_status run_on_gpu(trial *t, side *s, tk_error *err)
{
    tk_vk_runner *runner;
    TK_TRY(fill_side(t, s, &t->options->sharing->mapper, err));
    TK_TRY(tk_vk_runner_create(t->options, s->host, &runner, err));
    const tk_submission submission = submission_for(t, s);
    const tk_status status = tk_vk_runner_run(runner, &submission, err);
    tk_vk_runner_destroy(runner);
    return status;
}

static double difference_of(const float *cpu, const float *gpu, size_t count)
{
    double squares = 1e-30, largest = 0;
    for (size_t i = 0; i < count; i++) {
        const double difference = fabs((double)cpu[i] - gpu[i]);
        squares += (double)cpu[i] * cpu[i];
        largest = isfinite(difference) ? fmax(largest, difference) : INFINITY;
    }
    return count ? largest / sqrt(squares / (double)count) : 0;
}

/* Over all rows of the workspace, so that a write outside the work shows too. */
static double difference_between(const trial *t, const side *cpu, const side *gpu)
{
    double worst = 0;
    for (tk_slot slot = 0; slot < TK_SLOT_COUNT; slot++) {
        const tk_rows ours = cpu->host->slots[0][slot], theirs = gpu->host->slots[0][slot];
        for (size_t at = 0; at < cpu->host->setup.max_rows * ours.stride; at += ours.stride)
            worst = fmax(worst, difference_of(ours.rows + at, theirs.rows + at, (size_t)t->model.slot_widths[slot]));
    }
    for (size_t at = 0; at < 2 * N_SPANS * state_bytes(t); at += state_bytes(t))
        worst = fmax(worst, difference_of((const float *)(cpu->blocks + at), (const float *)(gpu->blocks + at),
                                          state_bytes(t) / sizeof(float)));
    return worst;
}

/* One vector serves all operations. The delta rule's ends with rates of decay, which are negative. */
static float *make_vector(trial *t)
{
    int longest = 0;
    for (const tk_op *op = t->ops; op < t->ops + t->model.n_ops; op++) longest = TK_MAX(longest, op->vector_floats);
    float *vector = tk_calloc((size_t)longest, sizeof *vector);
    tk_random random = {1};
    for (int i = 0; vector && i < longest; i++) vector[i] = 2 * random_float(&random);
    for (tk_op *op = t->ops; vector && op < t->ops + t->model.n_ops; op++) {
        op->vector = op->vector_floats ? vector : NULL;
        for (int i = t->model.recurrent.taps * op->in_width; op->kind == TK_OP_DELTA && i < op->vector_floats; i += 2)
            vector[i] = -fabsf(vector[i]) / 8;
    }
    return vector;
}

tk_status tk_vk_trial_run(trial *t, const char *subject, double *error, tk_error *err)
{
    side cpu = {0}, gpu = {0};
    float *vector = make_vector(t);
    tk_status status = vector ? run_on_cpu(t, &cpu, err) : tk_fail_memory(err, "checking the GPU");
    if (status == TK_OK) status = run_on_gpu(t, &gpu, err);
    *error = status == TK_OK ? difference_between(t, &cpu, &gpu) : 0;
    free_side(t, &cpu);
    free_side(t, &gpu);
    tk_free(vector);
    if (*error <= t->tolerance) return status;
    return tk_fail(err, TK_INVALID, "its results for %s differ from the CPU's by %.2g of their size", subject, *error);
}

void tk_vk_trial_begin(trial *t, const tk_vk_runner_options *options)
{
    *t = (trial){options, .tolerance = TOLERANCE};
    t->model = (tk_model){.n_layers = TK_COUNT(t->layers),
                          .norm_epsilon = 0.01F,
                          .layers = t->layers,
                          .ops = t->ops,
                          .matrices = t->matrices};
}

tk_op *tk_vk_trial_add(trial *t, tk_op_kind kind, tk_slot out, tk_slot in, tk_slot other)
{
    tk_op *op = &t->ops[t->model.n_ops++];
    *op = tk_op_make(t->model.slot_widths, kind, "a check", out, in, other);
    return op;
}

int tk_vk_trial_add_matrices(trial *t, tk_matrix matrix, int count)
{
    for (int i = 0; i < count; i++) {
        t->types[t->model.n_matrices] = matrix.type;
        t->matrices[t->model.n_matrices++] = matrix;
    }
    return t->model.n_matrices - count;
}
