/* Every output is compared, yet the CPU multiplies little: each row of inputs or weights is one of a few patterns,
 * times a signed power of two. Blocks hold those values exactly, so only the cores' sums can differ. */
#include "device/xdna/trial.h"

#include <math.h>

#include "base/memory.h"
#include "base/random.h"
#include "device/xdna/blocks.h"

/* Of any one output, as a share of a typical one. Sums in float32 leave under 1e-4 at a K of 16,384, even if they all
 * round down. Rounding to BF16 once leaves over 4e-3, and one block lost in that K about 2e-2. */
#define TOLERANCE 1e-3F

enum { WEIGHTS_SEED = 0 }; /* each run's inputs have a later one */

typedef struct {
    int pattern;
    float factor;
} row_recipe;

static row_recipe recipe_of(uint64_t seed, int row)
{
    const uint64_t bits = tk_random_next(&(tk_random){seed << 32 | (uint64_t)row});
    return (row_recipe){(int)(bits % TK_XDNA_PATTERNS), (bits >> 8 & 1 ? -1.0F : 1.0F) / (float)(1 << (bits >> 9 & 7))};
}

/* The weights' patterns are followed by the inputs'. */
static float *pattern_of(const tk_xdna_trial *t, bool of_inputs, int pattern)
{
    return t->patterns + (size_t)(of_inputs * TK_XDNA_PATTERNS + pattern) * t->shape.k;
}

static const float *make_row(tk_xdna_trial *t, uint64_t seed, int row)
{
    const row_recipe recipe = recipe_of(seed, row);
    const float *restrict pattern = pattern_of(t, seed != WEIGHTS_SEED, recipe.pattern);
    float *restrict values = t->row;
    for (size_t first = 0; first < (size_t)t->shape.k; first += TK_XDNA_TILE_INPUTS)
        for (size_t i = 0; i < TK_XDNA_TILE_INPUTS; i++) values[first + i] = pattern[first + i] * recipe.factor;
    return t->row;
}

static void draw_patterns(tk_xdna_trial *t)
{
    tk_random random = {(uint64_t)t->shape.k};
    for (float *block = t->patterns; block < pattern_of(t, true, TK_XDNA_PATTERNS); block += TK_XDNA_BLOCK_VALUES) {
        const float scale = ldexpf(1, -tk_random_int(&random, 7, 9));
        for (int i = 0; i < TK_XDNA_BLOCK_VALUES; i++) block[i] = scale * (float)tk_random_int(&random, -127, 127);
    }
    double squares = 0;
    for (int input = 0; input < TK_XDNA_PATTERNS; input++)
        for (int weight = 0; weight < TK_XDNA_PATTERNS; weight++) {
            const float *a = pattern_of(t, true, input), *b = pattern_of(t, false, weight);
            double sum = 0;
            for (int i = 0; i < t->shape.k; i++) sum += (double)a[i] * b[i];
            t->products[input][weight] = (float)sum;
            squares += sum * sum;
        }
    t->typical_product = (float)(sqrt(squares) / TK_XDNA_PATTERNS);
}

size_t tk_xdna_trial_bytes(tk_xdna_shape shape, int most_rows)
{
    return tk_xdna_buffer_bytes(tk_xdna_block_bytes(most_rows, shape.k)) +
           tk_xdna_buffer_bytes(tk_xdna_block_bytes(shape.n, shape.k)) +
           tk_xdna_buffer_bytes(tk_xdna_output_bytes(most_rows, shape.n));
}

tk_status tk_xdna_trial_create(tk_xdna_trial *t, tk_error *err)
{
    tk_xdna_node *node = &t->npu->node;
    const tk_xdna_shape shape = t->shape;
    t->patterns = tk_calloc((size_t)2 * TK_XDNA_PATTERNS * shape.k, sizeof(float));
    t->row = tk_calloc((size_t)TK_MAX(shape.k, shape.n), sizeof(float));
    if (!t->patterns || !t->row) return tk_fail_memory(err, "testing the NPU");
    TK_TRY(tk_xdna_program_for(t->npu, shape, &t->program, err));
    const size_t input_bytes = t->offset_bytes + tk_xdna_block_bytes(t->most_rows, shape.k);
    const size_t output_bytes = t->offset_bytes + tk_xdna_output_bytes(t->most_rows, shape.n);
    TK_TRY(tk_xdna_buffer_create(node, TK_XDNA_SHARED, input_bytes, &t->inputs, err));
    TK_TRY(tk_xdna_buffer_create(node, TK_XDNA_SHARED, output_bytes, &t->outputs, err));
    TK_TRY(tk_xdna_buffer_create(node, TK_XDNA_SHARED, tk_xdna_block_bytes(shape.n, shape.k), &t->weights, err));
    draw_patterns(t);
    for (int output = 0; output < shape.n; output++)
        tk_xdna_put_weights(t->weights.memory, shape, output, make_row(t, WEIGHTS_SEED, output), shape.k);
    node->flush(t->weights.memory, t->weights.size_bytes);
    node->flush(t->outputs.memory, t->outputs.size_bytes);
    return TK_OK;
}

void tk_xdna_trial_destroy(tk_xdna_trial *t)
{
    if (!t->npu) return;
    tk_xdna_buffer_destroy(&t->npu->node, &t->inputs);
    tk_xdna_buffer_destroy(&t->npu->node, &t->weights);
    tk_xdna_buffer_destroy(&t->npu->node, &t->outputs);
    tk_free(t->patterns);
    tk_free(t->row);
    *t = (tk_xdna_trial){0};
}

static tk_status compare(tk_xdna_trial *t, int m, const row_recipe *weights, tk_error *err)
{
    for (int row = 0; row < m; row++) {
        const row_recipe input = recipe_of(t->n_runs, row);
        tk_xdna_get_outputs((const float *)(t->outputs.memory + t->offset_bytes), m, t->shape, row, t->row, t->shape.n);
        for (int output = 0; output < t->shape.n; output++) {
            const float factor = input.factor * weights[output].factor;
            const float wanted = t->products[input.pattern][weights[output].pattern] * factor;
            const float error = fabsf((t->row[output] - wanted) / (t->typical_product * factor));
            t->worst_error = TK_MAX(error, t->worst_error);
            if (error <= TOLERANCE) continue;
            return tk_fail(err, TK_IO,
                           "output %d of row %d is %g and should be %g, which is off by %.2g of a typical output, "
                           "where %g is allowed",
                           output, row, t->row[output], wanted, error, TOLERANCE);
        }
    }
    return TK_OK;
}

static tk_status run(tk_xdna_trial *t, int m, tk_error *err)
{
    t->n_runs++;
    for (int row = 0; row < m; row++)
        tk_xdna_put_inputs(t->inputs.memory + t->offset_bytes, t->shape, row, make_row(t, t->n_runs, row), t->shape.k);
    const tk_xdna_operand operands[] = {
        {&t->inputs, t->offset_bytes}, {&t->weights, 0}, {&t->outputs, t->offset_bytes}};
    TK_TRY(tk_xdna_multiply(t->npu, t->program, m, operands, err));

    row_recipe *weights = tk_calloc((size_t)t->shape.n, sizeof *weights);
    if (!weights) return tk_fail_memory(err, "testing the NPU");
    for (int output = 0; output < t->shape.n; output++) weights[output] = recipe_of(WEIGHTS_SEED, output);
    const tk_status status = compare(t, m, weights, err);
    tk_free(weights);
    return status;
}

tk_status tk_xdna_trial_run(tk_xdna_trial *t, int m, tk_error *err)
{
    const tk_status status = run(t, m, err);
    if (status == TK_OK) return TK_OK;
    tk_xdna_stop(&t->npu->node);
    return tk_fail_within(err, status, "%d x %d x %d", m, t->shape.k, t->shape.n);
}

tk_status tk_xdna_test_shape(tk_xdna_npu *npu, tk_xdna_shape shape, int most_rows, float *worst_error, tk_error *err)
{
    tk_xdna_trial trial = {.npu = npu, .shape = shape, .most_rows = most_rows};
    tk_status status = tk_xdna_trial_create(&trial, err);
    for (int m = TK_XDNA_BAND_ROWS; status == TK_OK && m <= most_rows; m += TK_XDNA_BAND_ROWS) {
        status = tk_xdna_trial_run(&trial, m, err);
        if (status != TK_OK)
            tk_fail(err, status, "it failed its self-test at %s; please report this line (%s; troika " TK_VERSION ")",
                    err->message, npu->description);
    }
    *worst_error = trial.worst_error;
    tk_xdna_trial_destroy(&trial);
    return status;
}
