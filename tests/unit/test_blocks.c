/* Tensor types against the gguf package's values, and the reference matmul against plain arithmetic. */
#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/half.h"
#include "base/random.h"
#include "base/util.h"
#include "kernel/block.h"
#include "kernel/kernels.h"
#include "model/weights/quantize.h"
#include "support/test.h"

enum { K = 512 };

/* The fixture has, for each of GGUF's quantised types in turn, one row and then its values. */
static void for_each_row(void (*check)(tk_type type, const uint8_t *row, const float *values))
{
    tk_error err;
    tk_buffer file = {0};
    assert_ok(tk_file_read(FIXTURE("blocks.bin"), TK_MIB, &file, &err));
    size_t at = 0;
    for (tk_type type = TK_Q4_0; type < TK_TYPE_COUNT; type++) {
        if (type == TK_AWQ32 || type == TK_AWQ128) continue;
        float values[K];
        memcpy(values, file.data + at + tk_type_row_bytes(type, K), sizeof values);
        check(type, (const uint8_t *)file.data + at, values);
        at += tk_type_row_bytes(type, K) + sizeof values;
    }
    assert_int_equal(at, file.size);
    tk_buffer_free(&file);
}

static void check_values(tk_type type, const uint8_t *row, const float *values)
{
    float found[K];
    tk_row_to_float(type, row, K, found);
    for (int i = 0; i < K; i++)
        if (found[i] != values[i])
            fail_msg("%s weight %d is %g, not %g", tk_type_describe(type).name, i, found[i], values[i]);
}

static void every_type_decodes_exactly(void **state)
{
    (void)state;
    for_each_row(check_values);
}

/* The error of 8-bit activations is at most half a step each, and far less in sum. */
static void check_product(tk_type type, const uint8_t *row, const float *values)
{
    tk_random random = {type};
    float inputs[K], out[TK_COLUMN_STEP];
    double wanted = 0, squares = 0;
    for (int i = 0; i < K; i++) {
        inputs[i] = (float)tk_random_unit(&random) * 2 - 1;
        wanted += (double)inputs[i] * values[i];
        squares += (double)values[i] * values[i];
    }
    tk_record records[K / TK_SLAB];
    uint8_t *panels = calloc(2, tk_panel_bytes(type, K)), back[K * 2];
    tk_panel_pack(type, row, 1, K, panels);
    tk_panel_row(type, panels, 0, K, back);
    assert_memory_equal(back, row, tk_type_row_bytes(type, K));
    tk_kernels_ref.quantize[tk_input_format_of(type)](inputs, K, records, 1);
    tk_kernels_ref.matmul[type](&(tk_matmul){panels, tk_panel_bytes(type, K), 2, K, 1, records, 1, out, 0, NULL});
    assert_true(fabs(out[0] - wanted) < 2.0 / 127 * sqrt(squares));
    assert_true(out[1] == 0);
    free(panels);
}

static void the_reference_multiplies_the_files_weights(void **state)
{
    (void)state;
    for_each_row(check_product);
}

static void quantised_weights_are_the_nearest_steps(void **state)
{
    (void)state;
    tk_random random = {3};
    float in[K] = {0}, out[K];
    uint8_t row[K * 2];
    for (int i = TK_GROUP; i < K; i++) in[i] = (float)(tk_random_unit(&random) - 0.5) * 0.1F;
    for (int wide = 0; wide < 2; wide++) {
        tk_quantize_row(wide ? TK_Q8_0 : TK_Q4_0, in, K, row);
        tk_row_to_float(wide ? TK_Q8_0 : TK_Q4_0, row, K, out);
        const float step = 0.05F / (wide ? 127.0F : 8.0F);
        /* Q4_0 has no +8, so there a weight opposite the block's extreme may be a whole step off. */
        for (int i = 0; i < K; i++)
            assert_true(fabsf(out[i] - in[i]) <= step * (wide || fabsf(in[i]) < 0.035F ? 0.51F : 1.01F));
        assert_true(out[0] == 0);
    }
}

/* The sums are the gguf package's, from tests/generate/blocks.py. */
static void every_entry_of_the_codebooks_is_right(void **state)
{
    (void)state;
    static const int64_t sums[] = {154272920, -590282348, 145731713, 12738593, 141527033, -32117411, -62062931};
    for (tk_type type = TK_IQ3_S; type <= TK_IQ1_S; type++) {
        uint32_t random = 1;
        int64_t sum = 0;
        for (int first = 0; first < 2048 * TK_SLAB; first += TK_SLAB) {
            uint8_t block[TK_MAX_BLOCK_BYTES];
            float weights[TK_SLAB];
            for (int i = 0; i < tk_type_describe(type).block_bytes; i++)
                block[i] = (uint8_t)((random *= 1664525) >> 24);
            tk_block_set_scale(type, block, 8);
            tk_row_to_float(type, block, TK_SLAB, weights);
            for (int i = 0; i < TK_SLAB; i++) sum += (int64_t)weights[i] * ((first + i) % 1021 + 1);
        }
        assert_int_equal(sum, sums[type - TK_IQ3_S]);
    }
}

static void mxfp4_has_every_exponent(void **state)
{
    (void)state;
    const struct {
        uint8_t exponent;
        float weight;
    } cases[] = {{0, 0x1p-128F}, {1, 0x1p-127F}, {100, 0x1p-28F}, {150, 0x1p22F}, {255, 0x1p127F}};
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        const uint8_t block[17] = {cases[i].exponent, 0x91};
        float found[TK_GROUP];
        tk_row_to_float(TK_MXFP4, block, TK_GROUP, found);
        assert_true(found[0] == cases[i].weight && found[16] == -cases[i].weight);
    }
}

static void every_half_survives_a_round_trip(void **state)
{
    (void)state;
    for (uint32_t half = 0; half <= UINT16_MAX; half++)
        if ((half & 0x7fff) <= 0x7c00) assert_int_equal(tk_f16_from_float(tk_f16_to_float((uint16_t)half)), half);
    assert_true(tk_f16_to_float(0x0001) == 0x1p-24F && tk_f16_to_float(0xfbff) == -65504);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_decodes_exactly),
        cmocka_unit_test(the_reference_multiplies_the_files_weights),
        cmocka_unit_test(quantised_weights_are_the_nearest_steps),
        cmocka_unit_test(every_entry_of_the_codebooks_is_right),
        cmocka_unit_test(mxfp4_has_every_exponent),
        cmocka_unit_test(every_half_survives_a_round_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
