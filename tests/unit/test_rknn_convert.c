/* The RKNN device's arithmetic and its choice of layers, which need no library. */
#include "support/test.h"

#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/random.h"
#include "device/rknn/cache.h"
#include "device/rknn/convert.h"
#include "device/rknn/selection.h"
#include "plan/cost/profile_file.h"
#include "support/random_model.h"

enum { HEIGHT = 32, ROWS = 19, FIRST_ROW = 5, N = 64 };

typedef struct {
    int k;
    float *inputs, *weights, biases[N], results[ROWS][N];
} product;

static product random_product(int k, float outlier)
{
    product p = {.k = k, calloc((size_t)ROWS * k, sizeof(float)), calloc((size_t)N * k, sizeof(float))};
    tk_random random = {(uint64_t)k};
    for (int i = 0; i < ROWS * k; i++) p.inputs[i] = (float)tk_random_unit(&random) - 0.5F;
    for (int i = 0; i < N * k; i++) p.weights[i] = (float)tk_random_unit(&random) - 0.5F;
    for (int i = 0; i < N; i++) p.biases[i] = (float)tk_random_unit(&random);
    /* As in real models, the weights all but ignore the input that is large. */
    for (int row = 0; outlier && row < ROWS; row++) p.inputs[row * k + k - 3] = outlier;
    for (int output = 0; outlier && output < N; output++) p.weights[output * k + k - 3] = 0;
    return p;
}

/* Plays the NPU by the formulas of Rockchip's header, not by layout.h. */
static void multiply(const int8_t *a, const int8_t *b, int k, int32_t *c)
{
    for (int m = FIRST_ROW; m < FIRST_ROW + ROWS; m++)
        for (int n = 0; n < N; n++)
            for (int i = 0; i < k; i++)
                c[n / 4 * HEIGHT * 4 + m * 4 + n % 4] += a[i / 16 * HEIGHT * 16 + m * 16 + i % 16] *
                                                         b[(n / 32 * (k / 32) + i / 32) * 1024 + n % 32 * 32 + i % 32];
}

static void compute(product *p, bool rotates)
{
    const int k = p->k;
    tk_rknn_rotation rotation;
    tk_rknn_rotation_init(&rotation, rotates);
    const int segment_k = tk_rknn_segment_k(k, TK_RKNN_LONGEST_SEGMENT);
    void *scratch = malloc(tk_rknn_scratch_bytes(k));
    int8_t *a = calloc(HEIGHT, (size_t)k), *b = calloc(N, (size_t)k);
    int32_t *c = calloc((size_t)tk_rknn_segments(k, TK_RKNN_LONGEST_SEGMENT) * HEIGHT * N, sizeof *c);
    float row_scales[ROWS], scales[N];
    for (int n = 0; n < N; n++)
        scales[n] = tk_rknn_put_weights(&rotation, p->weights + n * k, k, segment_k, N, n, b, scratch);
    tk_rknn_put_activations(&rotation, &(tk_rknn_rows){HEIGHT, FIRST_ROW, ROWS, row_scales, p->inputs, (size_t)k}, k, a,
                            scratch);
    for (int first = 0, s = 0; first < k; first += segment_k, s++)
        multiply(a + first * HEIGHT, b + first * N, TK_MIN(segment_k, k - first), c + s * HEIGHT * N);
    tk_rknn_take_results(&(tk_rknn_sums){c, N, tk_rknn_segments(k, TK_RKNN_LONGEST_SEGMENT), scales, p->biases}, 0, N,
                         &(tk_rknn_rows){HEIGHT, FIRST_ROW, ROWS, row_scales, p->results[0], N});
    free(scratch);
    free(a);
    free(b);
    free(c);
}

/* Root mean square, as a share of the products'. */
static double error_of(int k, float outlier, bool rotates)
{
    product p = random_product(k, outlier);
    compute(&p, rotates);
    double errors = 0, squares = 0;
    for (int row = 0; row < ROWS; row++)
        for (int n = 0; n < N; n++) {
            double sum = 0;
            for (int i = 0; i < k; i++) sum += (double)p.inputs[row * k + i] * p.weights[n * k + i];
            errors += pow(p.results[row][n] - p.biases[n] - sum, 2);
            squares += sum * sum;
        }
    free(p.inputs);
    free(p.weights);
    return sqrt(errors / squares);
}

/* Rounding both sides, whose largest values are near four deviations, errs by sqrt(2 / 12) * 4 / 127 = 1.3%. */
static void the_rotation_keeps_the_product_for_any_k(void **state)
{
    (void)state;
    static const int lengths[] = {32, 64, 96, 128, 256, 352, 512, 576, 1536, 8192 + 32};
    for (size_t i = 0; i < TK_COUNT(lengths); i++) assert_true(error_of(lengths[i], 0, true) < 0.014);
    assert_true(error_of(96, 0, false) < 0.007);
}

static void the_rotation_tames_an_outlier_beyond_the_last_whole_block(void **state)
{
    (void)state;
    assert_true(error_of(576, 100, false) > 0.5);
    assert_true(error_of(576, 100, true) < 0.15);
}

static void zeros_stay_zeros_and_a_nan_reaches_only_its_own_row(void **state)
{
    (void)state;
    product p = random_product(64, 0);
    memset(p.inputs, 0, 64 * sizeof(float));
    p.inputs[64 + 7] = NAN;
    p.inputs[2 * 64 + 7] = INFINITY;
    for (int rotates = 0; rotates < 2; rotates++) {
        compute(&p, rotates);
        for (int n = 0; n < N; n++) {
            assert_true(p.results[0][n] == p.biases[n]);
            assert_false(isfinite(p.results[1][n]) || isfinite(p.results[2][n]));
            assert_true(isfinite(p.results[3][n]));
        }
    }
    free(p.inputs);
    free(p.weights);
}

static void tracks_never_overlap_in_the_staging_buffers(void **state)
{
    (void)state;
    tk_random random = {1};
    for (int trial = 0; trial < 2000; trial++) {
        const size_t row_bytes = 32 * (size_t)tk_random_int(&random, 1, 300);
        const int first_row = tk_random_int(&random, 0, 2000), rows = tk_random_int(&random, 1, 1200);
        const int track = tk_random_int(&random, 0, TK_MAX_TRACKS - 1), whole = (rows - 1) / 512 * 512;
        const size_t start = tk_rknn_staging_offset(row_bytes, first_row, track);
        const size_t end = start + (size_t)(whole + tk_rknn_height(tk_rknn_height_index(rows - whole))) * row_bytes;
        assert_int_equal(start % 4096, 0);
        assert_true(end <= tk_rknn_staging_offset(row_bytes, first_row + rows, track + 1));
    }
}

#define DOMAIN_BYTES (3072 * TK_MIB)

static tk_rknn_selection select_within(const tk_model *model, size_t spare_bytes, size_t domain_bytes)
{
    tk_error err;
    tk_profile chip;
    assert_ok(tk_profile_find("rk3588", &chip, &err));
    tk_type types[32];
    assert_true(model->n_matrices <= (int)TK_COUNT(types));
    for (int i = 0; i < model->n_matrices; i++) types[i] = model->matrices[i].type;
    const tk_rknn_means means = {spare_bytes, domain_bytes, &chip.devices[0], &chip.devices[1]};
    tk_rknn_selection selection;
    assert_ok(tk_rknn_select(&(tk_setup){.model = model, .types = types, .max_rows = 64}, &means, &selection, &err));
    return selection;
}

static void the_layers_that_gain_most_go_first(void **state)
{
    (void)state;
    loaded_model loaded = load_model(random_model_path(), (tk_engine_options){.devices = "cpu", .threads = 1});
    const tk_model *model = tk_engine_model(loaded.engine);
    tk_rknn_selection all = select_within(model, SIZE_MAX, DOMAIN_BYTES);
    assert_int_equal(all.n_kept, 7 * model->n_layers);
    assert_int_equal(all.bytes, all.bytes_for_all);

    const size_t spare_bytes = all.bytes - 900000;
    tk_rknn_selection some = select_within(model, spare_bytes, DOMAIN_BYTES);
    assert_in_range(some.bytes, spare_bytes - 40000, spare_bytes);
    for (int i = 0; i < model->n_ops; i++) {
        const tk_op *op = &model->ops[i];
        if (!all.ops[i].is_kept) continue;
        const tk_matrix *matrix = &model->matrices[op->matrix];
        if (op->outputs_only) assert_false(some.ops[i].is_kept); /* prefill gives it one row */
        if (!op->outputs_only && tk_type_is_float(matrix->type)) assert_true(some.ops[i].is_kept); /* slow on the CPU */
    }
    tk_rknn_selection none = select_within(model, 1000, DOMAIN_BYTES);
    assert_int_equal(none.n_kept + none.n_domains + none.bytes, 0);
    tk_rknn_selection_free(&all);
    tk_rknn_selection_free(&some);
    tk_rknn_selection_free(&none);
    unload_model(&loaded);
}

static void no_domain_is_overfilled_and_siblings_stay_together(void **state)
{
    (void)state;
    loaded_model loaded = load_model(random_model_path(), (tk_engine_options){.devices = "cpu", .threads = 1});
    const tk_model *model = tk_engine_model(loaded.engine);
    tk_rknn_selection one = select_within(model, SIZE_MAX, DOMAIN_BYTES);
    const size_t staging = tk_rknn_staging_bytes(&one, one.a_row_bytes) + tk_rknn_staging_bytes(&one, one.c_row_bytes);
    tk_rknn_selection many = select_within(model, SIZE_MAX, staging + 400000);
    assert_int_equal(many.n_kept, one.n_kept);
    assert_int_equal(many.bytes, one.bytes + (many.n_domains - 1) * staging);
    size_t filled[16] = {0};
    for (int i = 1; i < model->n_ops; i++) {
        if (!many.ops[i].is_kept) continue;
        const tk_matrix *matrix = &model->matrices[model->ops[i].matrix];
        filled[many.ops[i].domain] += (size_t)matrix->k * matrix->n;
        assert_true(filled[many.ops[i].domain] <= 400000);
        if (many.ops[i - 1].is_kept) assert_int_equal(many.ops[i].domain, many.ops[i - 1].domain);
    }
    tk_rknn_selection_free(&one);
    tk_rknn_selection_free(&many);
    unload_model(&loaded);
}

static bool is_able(int k, int n)
{
    return tk_rknn_longest_k(&(tk_model){
               .ops = &(tk_op){.kind = TK_OP_MATMUL}, .n_ops = 1, .matrices = &(tk_matrix){TK_Q8_0, k, n}}) == k;
}

static void matrices_past_the_limits_are_left_out(void **state)
{
    (void)state;
    assert_true(is_able(65536, 32) && !is_able(65536 + 32, 32));
    assert_true(is_able(65536, 32768 - 32) && !is_able(65536, 32768));
    assert_true(!is_able(48, 32) && !is_able(32, 48));

    /* Each of these fills a domain. */
    tk_op ops[17];
    for (size_t i = 0; i < TK_COUNT(ops); i++) ops[i] = (tk_op){.kind = TK_OP_MATMUL};
    const tk_model model = {
        .ops = ops, .n_ops = TK_COUNT(ops), .matrices = &(tk_matrix){TK_Q8_0, 8192, 8192}, .n_matrices = 1};
    tk_rknn_selection selection = select_within(&model, SIZE_MAX, 128 * TK_MIB);
    assert_true(selection.n_able == 17 && selection.n_kept == 16 && selection.n_domains == 16);
    tk_rknn_selection_free(&selection);

    /* With the padding of 8 tracks, 52,171 rows of 40 KiB are just under 2 GiB. */
    tk_error err;
    tk_profile chip;
    assert_ok(tk_profile_find("rk3588", &chip, &err));
    const tk_rknn_means means = {SIZE_MAX, SIZE_MAX, &chip.devices[0], &chip.devices[1]};
    tk_setup setup = {&model, &(tk_type){TK_Q8_0}, .max_rows = 52171};
    assert_ok(tk_rknn_select(&setup, &means, &selection, &err));
    tk_rknn_selection_free(&selection);
    setup.max_rows++;
    assert_fails(tk_rknn_select(&setup, &means, &selection, &err), TK_LIMIT, "try a smaller --micro-batch");
    tk_rknn_selection_free(&selection);
}

/* Stored weights are already rotated, so they hold only while activations are turned as they were then. */
static void check_stored_weights(const char *sample)
{
    enum { K = 544, OUTPUTS = 32 };
    tk_error err;
    tk_buffer file = {0};
    assert_ok(tk_file_read(sample, TK_MIB, &file, &err));
    scratch_write("home/rknn/0123456789abcdef.weights", file.data, file.size);
    tk_buffer_free(&file);
    setenv("TROIKA_HOME", scratch_path("home"), 1);
    static int8_t a[K * HEIGHT], b[K * N];
    float scales[OUTPUTS], inputs[K], scratch[5 * K], row_scale;
    tk_rknn_cache cache = tk_rknn_cache_open(TK_MIB, (tk_log){0});
    assert_true(tk_rknn_cache_read(&cache, 0x0123456789abcdef, &(tk_rknn_weights){K, OUTPUTS, b, scales}));
    tk_rknn_cache_close(&cache);

    tk_rknn_rotation rotation;
    tk_rknn_rotation_init(&rotation, true);
    for (int i = 0; i < K; i++) inputs[i] = (float)(i * 7 % 31 - 15) / 16;
    tk_rknn_put_activations(&rotation, &(tk_rknn_rows){HEIGHT, FIRST_ROW, 1, &row_scale, inputs}, K, a, scratch);
    int32_t c[HEIGHT * N] = {0};
    multiply(a, b, K, c);
    float results[OUTPUTS];
    tk_rknn_take_results(&(tk_rknn_sums){c, N, 1, scales}, 0, OUTPUTS,
                         &(tk_rknn_rows){HEIGHT, FIRST_ROW, 1, &row_scale, results});
    for (int output = 0; output < OUTPUTS; output++) {
        float wanted = 0; /* up to 170 */
        for (int i = 0; i < K; i++) wanted += inputs[i] * (float)((i * 7 + output * 13) % 31 - 15) / 16;
        assert_float_equal(results[output], wanted, 0.5);
    }
}

static void weights_stored_by_each_version_give_their_product(void **state)
{
    (void)state;
    check_stored_weights(FIXTURE("stored/rknn-weights-1.weights"));
    check_stored_weights(FIXTURE("stored/rknn-weights-2.weights"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rotation_keeps_the_product_for_any_k),
        cmocka_unit_test(the_rotation_tames_an_outlier_beyond_the_last_whole_block),
        cmocka_unit_test(zeros_stay_zeros_and_a_nan_reaches_only_its_own_row),
        cmocka_unit_test(tracks_never_overlap_in_the_staging_buffers),
        cmocka_unit_test(the_layers_that_gain_most_go_first),
        cmocka_unit_test(no_domain_is_overfilled_and_siblings_stay_together),
        capped_test(matrices_past_the_limits_are_left_out),
        cmocka_unit_test(weights_stored_by_each_version_give_their_product),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
