/* Expert matmuls as a step. The choices go in waves that stay in cache: a wave's inputs are gathered expert by expert,
 * each expert's rows are multiplied together, and the results go back to their tokens. No other expert is read. */
#include <string.h>

#include "device/cpu/internal.h"

enum {
    WAVE_ROWS = 256,
    TILE_FLOATS = WAVE_ROWS * 128,
    MOST_UNITS_IN_TILE = 16,
};

/* One expert's rows in a wave. */
typedef struct {
    int expert, first_row, n_rows;
} piece;

/* A unit is TK_COLUMN_STEP columns of a piece. With `second`, the result is `combine` of the two products. */
typedef struct {
    const tk_cpu *cpu;
    const tk_op *op, *second, *combine;
    int k, n;
    const int *choices; /* of its rows */
    int n_rows, n_pieces;
    piece pieces[WAVE_ROWS];
} wave;

void tk_cpu_lay_out_experts(tk_cpu *cpu, const tk_setup *setup, tk_region *memory)
{
    const tk_model *model = setup->model;
    size_t longest = 0;
    for (const tk_op *op = model->ops; op < model->ops + model->n_ops; op++)
        if (op->kind == TK_OP_EXPERT_MATMUL) longest = TK_MAX(longest, (size_t)model->matrices[op->matrix].k);
    cpu->experts.order = tk_region_take(memory, (size_t)setup->max_rows * model->experts.n_chosen * sizeof(int));
    cpu->experts.records = tk_region_take(memory, WAVE_ROWS * TK_CEIL_DIV(longest, TK_WIDE_SLAB) * sizeof(tk_record));
    cpu->experts.floats = tk_region_take(memory, WAVE_ROWS * longest * sizeof(float));
}

size_t tk_cpu_experts_scratch_bytes(void)
{
    return 2 * TILE_FLOATS * sizeof(float);
}

static const tk_packed *weights_of(const tk_cpu *cpu, const tk_op *op, int expert)
{
    return &cpu->host->weights[op->matrix + expert];
}

/* A choice's `width` values in a slot, which may have only one set of them for all of a token's choices. */
static float *part_of(const tk_cpu *cpu, tk_slot slot, int choice, int width)
{
    const int n_chosen = cpu->model->experts.n_chosen;
    float *row = tk_cpu_row_of(cpu, slot, choice / n_chosen);
    return cpu->model->slot_widths[slot] == width ? row : row + (size_t)(choice % n_chosen) * width;
}

static void gather(void *context, int first, int end, int thread)
{
    (void)thread;
    const wave *w = context;
    const tk_cpu *cpu = w->cpu;
    const piece *p = w->pieces;
    for (int row = first; row < end; row++) {
        while (row >= p->first_row + p->n_rows) p++;
        const tk_input_format format = cpu->kernels->input_format(weights_of(cpu, w->op, p->expert)->type);
        const float *in = part_of(cpu, w->op->in, w->choices[row], w->k);
        if (format == TK_INPUT_FLOAT)
            memcpy(cpu->experts.floats + (size_t)row * w->k, in, (size_t)w->k * sizeof *in);
        else
            cpu->kernels->quantize[format](in, w->k, cpu->experts.records + row, (size_t)w->n_rows);
    }
}

static void multiply(const wave *w, const piece *p, const tk_op *op, tk_range columns, const uint8_t *next, float *out)
{
    const tk_cpu *cpu = w->cpu;
    const tk_packed *weights = weights_of(cpu, op, p->expert);
    const bool is_float = cpu->kernels->input_format(weights->type) == TK_INPUT_FLOAT;
    cpu->kernels->matmul[weights->type](&(tk_matmul){
        .weights = tk_packed_panel(weights, columns.begin),
        .panel_bytes = tk_panel_bytes(weights->type, w->k),
        .n_panels = tk_range_size(columns) / TK_PANEL_COLUMNS,
        .k = w->k,
        .m = p->n_rows,
        .inputs = is_float ? (const void *)(cpu->experts.floats + (size_t)p->first_row * w->k)
                           : cpu->experts.records + p->first_row,
        .input_stride = (size_t)(is_float ? w->k : w->n_rows),
        .out = out,
        .out_stride = (size_t)tk_range_size(columns),
        .next = next,
    });
    for (int row = 0; op->vector && row < p->n_rows; row++, out += tk_range_size(columns))
        cpu->kernels->add(out, out, op->vector + (size_t)p->expert * w->n + columns.begin,
                          TK_MIN(columns.end, w->n) - columns.begin);
}

static void run_tile(const wave *w, const piece *p, tk_range columns, float *scratch)
{
    const tk_cpu *cpu = w->cpu;
    const bool ends_piece = columns.end >= w->n && p + 1 < w->pieces + w->n_pieces;
    const uint8_t *following = ends_piece ? weights_of(cpu, w->op, p[1].expert)->panels
                                          : tk_packed_panel(weights_of(cpu, w->op, p->expert), columns.end);
    float *first = scratch, *second = scratch + TILE_FLOATS;
    multiply(w, p, w->op, columns,
             w->second ? tk_packed_panel(weights_of(cpu, w->second, p->expert), columns.begin) : following, first);
    if (w->second) multiply(w, p, w->second, columns, following, second);

    const int stride = tk_range_size(columns), n = TK_MIN(columns.end, w->n) - columns.begin;
    for (int row = 0; row < p->n_rows; row++, first += stride, second += stride) {
        float *out = part_of(cpu, w->op->out, w->choices[p->first_row + row], w->n) + columns.begin;
        if (w->second)
            tk_cpu_combine(cpu, w->combine, out, first, second, n);
        else
            memcpy(out, first, (size_t)n * sizeof *out);
    }
}

static void run_units(void *context, int first, int end, int thread)
{
    const wave *w = context;
    const int units_in_piece = TK_CEIL_DIV(w->n, TK_COLUMN_STEP);
    for (int n_units; first < end; first += n_units) {
        const piece *p = &w->pieces[first / units_in_piece];
        const int within = first % units_in_piece;
        const int fitting = TK_MIN(TILE_FLOATS / TK_COLUMN_STEP / p->n_rows, MOST_UNITS_IN_TILE);
        n_units = TK_MIN(TK_MIN(end - first, units_in_piece - within), fitting);
        run_tile(w, p, (tk_range){within * TK_COLUMN_STEP, (within + n_units) * TK_COLUMN_STEP},
                 tk_cpu_scratch(w->cpu, thread));
    }
}

static void run_wave(wave *w)
{
    const int n_units = w->n_pieces * TK_CEIL_DIV(w->n, TK_COLUMN_STEP);
    tk_pool_run(w->cpu->pool, w->n_rows, w->n_rows, gather, w);
    tk_cpu_run_matmul_units(w->cpu, w->pieces->n_rows, n_units, run_units, w);
    w->choices += w->n_rows;
    w->n_rows = w->n_pieces = 0;
}

/* Whether the next two operations are a matmul that can share this one's gathered input, and what combines the two. */
static bool starts_gated_pair(const tk_cpu *cpu, const tk_op *op)
{
    if (op[1].kind != TK_OP_EXPERT_MATMUL || op[1].in != op->in || !tk_cpu_combines(op + 2) || op[2].in != op->out ||
        op[2].other != op[1].out)
        return false;
    const tk_expert_routing *routing = cpu->batch->routing;
    for (int i = 0; i < routing->n_groups; i++)
        if (cpu->kernels->input_format(weights_of(cpu, op, routing->groups[i].expert)->type) !=
            cpu->kernels->input_format(weights_of(cpu, op + 1, routing->groups[i].expert)->type))
            return false;
    return true;
}

int tk_cpu_experts_step(tk_cpu *cpu, const tk_work *work, int n_whole)
{
    const tk_op *op = &cpu->model->ops[work->op];
    wave w = {.cpu = cpu, .op = op, .k = work->k.end, .n = work->n.end, .choices = cpu->experts.order + work->m.begin};
    if (n_whole > 2 && starts_gated_pair(cpu, op)) {
        w.second = op + 1;
        w.combine = op + 2;
    }
    tk_host_order_choices(cpu->host, cpu->batch, cpu->experts.order);

    /* An expert is cut only if it fills a wave, since each piece reads its weights again. */
    const tk_expert_routing *routing = cpu->batch->routing;
    for (int at = work->m.begin, group = 0; at < work->m.end;) {
        while (routing->groups[group].end <= at) group++;
        const int left = TK_MIN(routing->groups[group].end, work->m.end) - at;
        const int n_rows = TK_CEIL_DIV(left, TK_CEIL_DIV(left, WAVE_ROWS));
        if (w.n_rows + n_rows > WAVE_ROWS) run_wave(&w);
        w.pieces[w.n_pieces++] = (piece){routing->groups[group].expert, w.n_rows, n_rows};
        w.n_rows += n_rows;
        at += n_rows;
    }
    run_wave(&w);
    return w.second ? 3 : 1;
}
