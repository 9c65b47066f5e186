/* What the Ryzen AI kernel is given: its numbers, layouts and instruction streams, and its file. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"
#include "device/xdna/blocks.h"
#include "device/xdna/stream.h"
#include "device/xdna/trial.h"
#include "runtime/isolated.h"
#include "stand_ins/xdna/stand_in.h"
#include "support/test.h"

#define KERNEL FIXTURE("xdna/kernel.xclbin")

static void assert_encodes(const float values[8], uint8_t exponent, const int8_t codes[8])
{
    uint8_t block[9];
    tk_xdna_encode(values, block);
    assert_int_equal(block[0], exponent);
    assert_memory_equal(block + 1, codes, 8);
}

static void blocks_round_to_nearest_even_and_saturate(void **state)
{
    (void)state;
    assert_encodes((float[]){64, 0.5F, 1.5F, 2.5F, -0.5F, -1.5F, 127.75F, -127.75F}, 133,
                   (int8_t[]){64, 0, 2, 2, 0, -2, 127, -128});
    assert_encodes((float[8]){0, -0.0F}, 0, (int8_t[8]){0});
    assert_encodes((float[8]){1e-40F}, 0, (int8_t[8]){0});
    assert_encodes((float[8]){0x1p-121F}, 6, (int8_t[8]){64});
    assert_encodes((float[8]){1, -0x1p127F}, 254, (int8_t[8]){0, -64});
    assert_encodes((float[8]){1, NAN}, 255, (int8_t[8]){0, -128});

    tk_random random = {1};
    for (int round = 0; round < 10000; round++) {
        float values[8];
        int8_t codes[8];
        int exponent = -999;
        for (int i = 0; i < 8; i++) {
            values[i] = (float)ldexp(tk_random_unit(&random) - 0.5, round % 200 - 100 + tk_random_int(&random, 0, 4));
            exponent = TK_MAX(exponent, ilogbf(values[i]));
        }
        for (int i = 0; i < 8; i++) codes[i] = (int8_t)fmin(rint(ldexp(values[i], 6 - exponent)), 127);
        assert_encodes(values, (uint8_t)(exponent + 127), codes);
    }
}

/* The indexes are written out as formulas, apart from the packer's loops. */
static void every_value_lies_where_the_kernel_reads_it(void **state)
{
    (void)state;
    enum { M = 1024, K = 192, N = 1536, WIDTH = 100 };
    static uint8_t inputs[M * K * 9 / 8], weights[N * K * 9 / 8];
    static float outputs[M * N], row[N];
    const tk_xdna_shape shape = {K, N};
    memset(inputs, 0xff, sizeof inputs);
    memset(weights, 0xff, sizeof weights);
    tk_random random = {2};
    for (int r = 0; r < N; r++) {
        for (int i = 0; i < K; i++) row[i] = (float)tk_random_unit(&random);
        if (r < M) tk_xdna_put_inputs(inputs, shape, r, row, WIDTH);
        tk_xdna_put_weights(weights, shape, r, row, WIDTH);
        memset(row + WIDTH, 0, (K - WIDTH) * sizeof *row);
        for (int b = 0, s = r / 64; b < K / 8; b++) {
            uint8_t block[9];
            tk_xdna_encode(row + 8 * b, block);
            const int a_tile = r / 128 * (K / 64) + b / 8, b_tile = (s % 8 * (N / 512) + s / 8) * (K / 64) + b / 8;
            const int within = 16 * (b % 8) + r % 16;
            if (r < M) assert_memory_equal(inputs + 9 * (1024 * a_tile + 128 * (r % 128 / 16) + within), block, 9);
            assert_memory_equal(weights + 9 * (512 * b_tile + 128 * (r % 64 / 16) + within), block, 9);
        }
    }
    for (int i = 0; i < M * N; i++) outputs[i] = (float)i;
    for (int r = 0; r < M; r += 73) {
        row[N - 3] = -1;
        tk_xdna_get_outputs(outputs, M, shape, r, row, N - 3);
        assert_true(row[N - 3] == -1);
        for (int n = 0; n < N - 3; n++) {
            const int s = n / 64, tile = s % 8 * (M / 512) * (N / 512) + r / 512 * (N / 512) + s / 8;
            assert_int_equal((int)row[n], 32768 * tile + 64 * (r % 512) + n % 64);
        }
    }
}

static void streams_have_the_compilers_sizes(void **state)
{
    (void)state;
    tk_xdna_stream stream;
    tk_xdna_stream_make(1, (tk_xdna_shape){128, 512}, &stream);
    assert_memory_equal(stream.words, ((uint32_t[]){0x06040100, 0x108, 140, 4304}), 16);
    assert_int_equal(stream.n_words, 4304 / 4);
    tk_xdna_stream_make(2, (tk_xdna_shape){2048, 4096}, &stream);
    assert_memory_equal(stream.words, ((uint32_t[]){0x06040100, 0x108, 216, 7056}), 16);
}

/* XDNA_COMPILED_STREAMS names the folder tests/insts of a copy of Cyronius/ggml-xdna. */
static void streams_are_the_compilers_word_for_word(void **state)
{
    (void)state;
    static const tk_xdna_shape shapes[] = {{2048, 1024}, {2048, 2048}, {2048, 4096}, {2048, 12288}, {6144, 2048}};
    const char *folder = getenv("XDNA_COMPILED_STREAMS");
    skip_without(folder ? folder : "$XDNA_COMPILED_STREAMS");
    for (size_t i = 0; i < 2 * TK_COUNT(shapes); i++) {
        const tk_xdna_shape shape = shapes[i / 2];
        const int n_bands = (int)(i % 2) + 1;
        char path[4096];
        tk_error err;
        tk_buffer compiled = {0};
        tk_xdna_stream stream;
        snprintf(path, sizeof path, "%s/%dx%dx%d_m0.bin", folder, 512 * n_bands, shape.k, shape.n);
        assert_ok(tk_file_read(path, TK_MIB, &compiled, &err));
        tk_xdna_stream_make(n_bands, shape, &stream);
        assert_int_equal(compiled.size, 4 * stream.n_words);
        assert_memory_equal(compiled.data, stream.words, compiled.size);
        tk_buffer_free(&compiled);
    }
}

static double normal(tk_random *random)
{
    return sqrt(-2 * log(1 - tk_random_unit(random))) * cos(2 * M_PI * tk_random_unit(random));
}

/* Cyronius/ggml-xdna reports 0.87% to 0.90% from its hardware. */
static void a_matmul_loses_what_is_reported_of_the_hardware(void **state)
{
    (void)state;
    enum { ROWS = 64, K = 1024, N = 512 };
    static float inputs[ROWS][K], weights[N][K], row[N];
    tk_error err;
    tk_random random = {3};
    tk_xdna_npu npu = {0};
    tk_xdna_trial t = {.npu = &npu, .shape = {K, N}, .most_rows = 512};
    assert_ok(tk_xdna_npu_open(&npu, &err));
    assert_ok(tk_xdna_npu_start(&npu, 0, &err));
    assert_ok(tk_xdna_trial_create(&t, &err));
    for (int r = 0; r < N; r++) {
        for (int i = 0; i < K; i++) weights[r][i] = (float)normal(&random);
        for (int i = 0; r < ROWS && i < K; i++) inputs[r][i] = (float)normal(&random);
        tk_xdna_put_weights(t.weights.memory, t.shape, r, weights[r], K);
        tk_xdna_put_inputs(t.inputs.memory, t.shape, r, inputs[r % ROWS], r < ROWS ? K : 0);
    }
    npu.node.flush(t.weights.memory, t.weights.size_bytes);
    const tk_xdna_operand operands[] = {{&t.inputs, 0}, {&t.weights, 0}, {&t.outputs, 0}};
    assert_ok(tk_xdna_multiply(&npu, t.program, 512, operands, &err));
    double errors = 0, squares = 0;
    for (int r = 0; r < ROWS; r++) {
        tk_xdna_get_outputs((const float *)t.outputs.memory, 512, t.shape, r, row, N);
        for (int n = 0; n < N; n++) {
            double exact = 0;
            for (int i = 0; i < K; i++) exact += (double)inputs[r][i] * weights[n][i];
            errors += pow(row[n] - exact, 2);
            squares += exact * exact;
        }
    }
    assert_float_equal(sqrt(errors / squares), 0.0088, 0.0003);
    tk_xdna_trial_destroy(&t);
    tk_xdna_npu_close(&npu);
}

static size_t changed_word;
static uint32_t changed_bit;

static tk_status run_changed_stream(const tk_driver_start *start, tk_error *err)
{
    (void)start;
    static tk_xdna_npu npu;
    tk_xdna_trial t = {.npu = &npu, .shape = {128, 512}, .most_rows = 512};
    /* The stand-in would say why it refuses, and dump core. */
    close(STDERR_FILENO);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    TK_TRY(tk_xdna_npu_open(&npu, err));
    TK_TRY(tk_xdna_npu_start(&npu, 0, err));
    TK_TRY(tk_xdna_trial_create(&t, err));
    const tk_xdna_buffer *stream = &t.program->streams[0];
    ((uint32_t *)stream->memory)[changed_word] ^= changed_bit;
    npu.node.flush(stream->memory, stream->size_bytes);
    return tk_xdna_trial_run(&t, 512, err);
}

static void the_stand_in_lets_no_changed_bit_of_a_stream_pass(void **state)
{
    (void)state;
    tk_error err;
    bool has_died;
    tk_random random = {4};
    assert_ok(tk_isolated_test(run_changed_stream, &(tk_driver_start){0}, 600, &has_died, &err));
    for (int round = 0; round < 100; round++) {
        changed_word = (size_t)tk_random_int(&random, 0, 4304 / 4 - 1);
        changed_bit = 1U << tk_random_int(&random, 0, 31);
        if (tk_isolated_test(run_changed_stream, &(tk_driver_start){0}, 600, &has_died, &err) == TK_OK)
            fail_msg("bit %#x of word %zu does not matter", changed_bit, changed_word);
    }
}

static void the_pdi_is_found_and_any_cut_is_refused(void **state)
{
    (void)state;
    tk_error err;
    tk_xdna_kernel kernel = {0};
    assert_ok(tk_xdna_kernel_read(&kernel, &err));
    assert_int_equal(kernel.operations_per_cycle, 2048);
    assert_int_equal(kernel.pdi_bytes, 25);
    assert_memory_equal(kernel.pdi + 8, "not a real kernel", 17);
    while (kernel.file.size) {
        tk_buffer_truncate(&kernel.file, kernel.file.size - 1);
        assert_fails(tk_xdna_kernel_parse(&kernel, &err), TK_INVALID,
                     kernel.file.size < 8 ? "not an xclbin" : "cut short");
    }
    assert_string_equal(kernel.sha256, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    tk_xdna_kernel_free(&kernel);
}

int main(void)
{
    setenv("TROIKA_XDNA_KERNEL", KERNEL, 1);
    xdna_take_counts(); /* so that the linker keeps the stand-in */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_round_to_nearest_even_and_saturate),
        cmocka_unit_test(every_value_lies_where_the_kernel_reads_it),
        cmocka_unit_test(streams_have_the_compilers_sizes),
        cmocka_unit_test(streams_are_the_compilers_word_for_word),
        cmocka_unit_test(a_matmul_loses_what_is_reported_of_the_hardware),
        cmocka_unit_test(the_stand_in_lets_no_changed_bit_of_a_stream_pass),
        cmocka_unit_test(the_pdi_is_found_and_any_cut_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
