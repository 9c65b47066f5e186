/* Every output is compared, yet the CPU computes only a few rows: each of the NPU's is one of those, times a signed
 * power of two. The inputs are whole numbers that BF16 and the CPU's 8-bit activations both hold exactly. */
#include "device/xdna/check.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/random.h"
#include "kernel/block.h"

enum { N_PATTERNS = 8 };

/* Of any 64 outputs in a row, as a share of the outputs' root mean square. Rounding a BF16 sum after each of 224 tiles
 * leaves about 0.02; losing one of those tiles leaves 0.07, and one misplaced output 0.17. */
#define TOLERANCE 0.05

typedef struct {
    tk_xdna_npu *npu;
    const tk_xdna_program *program;
    tk_xdna_shape shape;
    tk_random random;
    tk_packed matrix;
    float *patterns, *products; /* N_PATTERNS rows of inputs, and of the CPU's outputs */
    tk_record *records;
    double mean_square; /* of the products */
    tk_xdna_buffer inputs, weights, outputs;
} rig;

static void draw_weights(rig *r)
{
    const tk_type_info type = tk_type_describe(TK_AWQ128);
    uint8_t rows[TK_PANEL_COLUMNS * TK_MAX_BLOCK_BYTES];
    for (uint8_t *panel = r->matrix.panels; panel < r->matrix.panels + tk_packed_bytes(&r->matrix);
         panel += tk_panel_bytes(TK_AWQ128, type.block_inputs)) {
        for (uint8_t *block = rows; block < rows + TK_PANEL_COLUMNS * type.block_bytes; block += type.block_bytes) {
            const uint16_t header[2] = {tk_f16_from_float((float)tk_random_int(&r->random, 64, 191) * 0x1p-14F),
                                        tk_f16_from_float((float)tk_random_int(&r->random, 0, 15))};
            memcpy(block, header, sizeof header);
            for (size_t at = sizeof header; at < (size_t)type.block_bytes; at += sizeof(uint64_t))
                memcpy(block + at, &(uint64_t){tk_random_next(&r->random)}, sizeof(uint64_t));
        }
        tk_panel_pack(TK_AWQ128, rows, TK_PANEL_COLUMNS, type.block_inputs, panel);
    }
}

static void compute_on_cpu(rig *r)
{
    const tk_kernels *kernels = r->npu->start.kernels;
    const int k = r->shape.k, n = r->shape.n;
    for (int i = 0; i < N_PATTERNS * k; i++) /* the CPU scales each group of inputs by its largest */
        r->patterns[i] = (float)(i % TK_GROUP ? tk_random_int(&r->random, -127, 127) : i & TK_GROUP ? 127 : -127);
    for (int row = 0; row < N_PATTERNS; row++)
        kernels->quantize[kernels->input_format(TK_AWQ128)](r->patterns + row * k, k, r->records + row, N_PATTERNS);
    kernels->matmul[TK_AWQ128](&(tk_matmul){.weights = r->matrix.panels,
                                            .panel_bytes = tk_panel_bytes(TK_AWQ128, k),
                                            .n_panels = n / TK_PANEL_COLUMNS,
                                            .k = k,
                                            .m = N_PATTERNS,
                                            .inputs = r->records,
                                            .input_stride = N_PATTERNS,
                                            .out = r->products,
                                            .out_stride = (size_t)n,
                                            .next = r->matrix.panels});
    for (int i = 0; i < N_PATTERNS * n; i++)
        r->mean_square += (double)r->products[i] * r->products[i] / (N_PATTERNS * n);
}

typedef struct {
    int pattern;
    float factor;
} row_recipe;

static row_recipe recipe_of(int m, int row)
{
    const uint64_t bits = tk_random_next(&(tk_random){(uint64_t)m << 32 | (uint64_t)row});
    return (row_recipe){(int)(bits % N_PATTERNS), ldexpf(bits >> 8 & 1 ? -1 : 1, -(int)(bits >> 16 & 7))};
}

static tk_status run(rig *r, int m, const tk_xdna_buffer *stream, tk_error *err)
{
    tk_xdna_node *node = &r->npu->node;
    uint16_t *input = (uint16_t *)r->inputs.memory;
    for (int row = 0; row < m; row++) {
        const row_recipe recipe = recipe_of(m, row);
        const float *pattern = r->patterns + recipe.pattern * r->shape.k;
        for (int i = 0; i < r->shape.k; i++) *input++ = (uint16_t)(tk_float_bits(pattern[i] * recipe.factor) >> 16);
    }
    const size_t output_bytes = tk_xdna_rows_bytes(m, r->shape.n);
    memset(r->outputs.memory, 0xff, output_bytes); /* NaN, wherever the NPU leaves an output out */
    TK_TRY(tk_xdna_flush(node, &r->inputs, 0, tk_xdna_rows_bytes(m, r->shape.k), err));
    TK_TRY(tk_xdna_flush(node, &r->outputs, 0, output_bytes, err));
    const tk_xdna_operand operands[] = {{&r->inputs, 0}, {&r->weights, 0}, {&r->outputs, 0}};
    TK_TRY(tk_xdna_run(node, r->program->context, stream, operands, err));
    return tk_xdna_flush(node, &r->outputs, 0, output_bytes, err);
}

static tk_status compare(const rig *r, int m, tk_error *err)
{
    const uint16_t *output = (const uint16_t *)r->outputs.memory;
    for (int row = 0; row < m; row++) {
        const row_recipe recipe = recipe_of(m, row);
        const float *wanted = r->products + recipe.pattern * r->shape.n, gain = 1 / recipe.factor;
        for (int first = 0; first < r->shape.n; first += TK_XDNA_TILE_OUTPUTS, output += TK_XDNA_TILE_OUTPUTS) {
            float squares = 0;
            for (int i = 0; i < TK_XDNA_TILE_OUTPUTS; i++) {
                const float difference = tk_bf16_to_float(output[i]) * gain - wanted[first + i];
                squares += difference * difference;
            }
            const double error = sqrt((double)squares / TK_XDNA_TILE_OUTPUTS / r->mean_square);
            if (error <= TOLERANCE) continue;
            return tk_fail(err, TK_IO,
                           "in row %d, outputs %d to %d differ from the CPU's by %.3g of their size, where %g is "
                           "allowed (the first is %g for %g)",
                           row, first, first + TK_XDNA_TILE_OUTPUTS - 1, error, TOLERANCE, tk_bf16_to_float(*output),
                           wanted[first] * recipe.factor);
        }
    }
    return TK_OK;
}

static tk_status check_kernels(rig *r, tk_error *err)
{
    tk_xdna_npu *npu = r->npu;
    int tallest = 0;
    for (int height = 0; height < TK_XDNA_HEIGHTS; height++)
        if (r->program->streams[height].handle) tallest = TK_XDNA_M_STEP << height;
    TK_TRY(tk_xdna_buffer_create(&npu->node, TK_XDNA_SHARED, tk_xdna_rows_bytes(tallest, r->shape.k), &r->inputs, err));
    TK_TRY(
        tk_xdna_buffer_create(&npu->node, TK_XDNA_SHARED, tk_xdna_rows_bytes(tallest, r->shape.n), &r->outputs, err));
    draw_weights(r);
    compute_on_cpu(r);
    TK_TRY(tk_xdna_load_weights(npu, &r->matrix, r->shape, &r->weights, err));
    for (int height = 0; height < TK_XDNA_HEIGHTS; height++) {
        const int m = TK_XDNA_M_STEP << height;
        if (!r->program->streams[height].handle) continue;
        tk_status status = run(r, m, &r->program->streams[height], err);
        if (status == TK_OK) status = compare(r, m, err);
        if (status == TK_OK) continue;
        tk_xdna_stop(&npu->node);
        return tk_fail(
            err, status,
            "the kernel for %d x %d x %d failed its self-test: %s; please report this line (%s; %s; troika " TK_VERSION
            ")",
            m, r->shape.k, r->shape.n, err->message, npu->node.description, r->program->array);
    }
    return TK_OK;
}

tk_status tk_xdna_check(tk_xdna_npu *npu, const tk_xdna_program *program, tk_error *err)
{
    const tk_xdna_shape shape = program->shape;
    rig r = {npu, program, shape, .matrix = {TK_AWQ128, shape.k, shape.n, NULL}};
    const size_t records_bytes = (size_t)TK_CEIL_DIV(shape.k, TK_SLAB) * N_PATTERNS * sizeof *r.records;
    r.matrix.panels = tk_map(tk_packed_bytes(&r.matrix), true);
    r.records = tk_map(records_bytes, false);
    r.patterns = tk_calloc((size_t)N_PATTERNS * shape.k, sizeof(float));
    r.products = tk_calloc((size_t)N_PATTERNS * shape.n, sizeof(float));
    const tk_status status = r.matrix.panels && r.records && r.patterns && r.products
                                 ? check_kernels(&r, err)
                                 : tk_fail_memory(err, "testing the NPU");
    tk_xdna_buffer_destroy(&npu->node, &r.inputs);
    tk_xdna_buffer_destroy(&npu->node, &r.weights);
    tk_xdna_buffer_destroy(&npu->node, &r.outputs);
    tk_unmap(r.matrix.panels, tk_packed_bytes(&r.matrix));
    tk_unmap(r.records, records_bytes);
    tk_free(r.patterns);
    tk_free(r.products);
    return status;
}
