/* The Ryzen AI kernels' files and their manifest, which need no driver. */
#include "support/test.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "device/xdna/files.h"
#include "device/xdna/manifest.h"

#define STREAM(size) FIXTURE("xdna/insts_" size "_64x128x64_8c_bf16_int4AWQ_bf16.txt")

static void matrices_get_the_smallest_kernel_that_wastes_little(void **state)
{
    (void)state;
    tk_error err;
    static const struct {
        tk_xdna_shape shape;
        const char *array;
    } kernels[] = {
        {{2048, 11264}, "a"}, {{2048, 16384}, "a"}, {{2048, 10240}, "b"}, {{11264, 2048}, "c"}, {{2304, 10240}, "d"}};
    static const struct {
        int k, n, like, wanted; /* the last two are kernels, or -1 */
    } cases[] = {{2048, 10240, -1, 2}, {2048, 11008, -1, 0}, {11008, 2048, -1, 3},  {2048, 10240, 4, 4},
                 {2048, 10240, 1, 0},  {2048, 11008, 2, -1}, {2048, 12288, -1, -1}, {2048, 16385, -1, -1}};
    tk_xdna_manifest manifest = {0};
    for (size_t i = 0; i < TK_COUNT(kernels); i++)
        assert_ok(tk_xdna_manifest_add(&manifest, 256, kernels[i].shape, kernels[i].array, "", &err));
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        const tk_xdna_kernel *like = cases[i].like < 0 ? NULL : &manifest.kernels[cases[i].like];
        const tk_xdna_kernel *found = tk_xdna_manifest_fit(&manifest, cases[i].k, cases[i].n, like);
        assert_int_equal(found ? found - manifest.kernels : -1, cases[i].wanted);
    }
    tk_xdna_manifest_free(&manifest);
}

static tk_status read_stream(const char *path, int m, int k, int n, tk_error *err)
{
    tk_buffer content = {0};
    const tk_status status = tk_xdna_read_instructions(path, m, (tk_xdna_shape){k, n}, &content, &(int){0}, err);
    tk_buffer_free(&content);
    return status;
}

static void a_stream_is_refused_for_any_other_shape_or_when_cut(void **state)
{
    (void)state;
    tk_error err;
    tk_buffer whole = {0};
    int input_run;
    assert_ok(
        tk_xdna_read_instructions(STREAM("512x256x1024"), 512, (tk_xdna_shape){256, 1024}, &whole, &input_run, &err));
    assert_int_equal(input_run, 128);
    assert_fails(read_stream(STREAM("512x256x1024"), 256, 256, 1024, &err), TK_INVALID, "of 256 x 256 x 1024");
    assert_fails(read_stream(STREAM("512x256x1024"), 512, 128, 1024, &err), TK_INVALID, "its transfers");
    assert_fails(read_stream(STREAM("512x256x1024"), 512, 256, 512, &err), TK_INVALID, "its transfers");
    /* The header is made to agree, so that the instructions themselves are read. */
    for (uint32_t size = 0; size < whole.size; size += 37) {
        memcpy(whole.data + 12, &size, sizeof size);
        assert_int_not_equal(read_stream(scratch_write("cut", whole.data, size), 512, 256, 1024, &err), TK_OK);
    }
    tk_buffer_free(&whole);
}

/* The stream starts with a header of 4 words, then fills a descriptor (12), patches it (12) and queues it (6). */
static void a_stream_that_could_reach_other_memory_is_refused(void **state)
{
    (void)state;
    static const struct {
        int word;
        uint32_t added;
    } changes[] = {{2, 1},            /* more instructions than it holds */
                   {4 + 5, 4},        /* the descriptor's own address */
                   {4 + 6, 1},        /* and its high half */
                   {4 + 10, 1 << 26}, /* a repetition under way */
                   {16 + 7, 1},       /* the high halves of the patched register, */
                   {16 + 9, 1},       /* of the operand's number, */
                   {16 + 11, 1},      /* of its offset, */
                   {28 + 3, 1}};      /* and of the queue's register */
    tk_error err;
    tk_buffer whole = {0};
    assert_ok(
        tk_xdna_read_instructions(STREAM("256x128x512"), 256, (tk_xdna_shape){128, 512}, &whole, &(int){0}, &err));
    uint32_t *words = (uint32_t *)whole.data;
    for (size_t i = 0; i < TK_COUNT(changes); i++) {
        words[changes[i].word] += changes[i].added;
        if (read_stream(scratch_write("changed", words, whole.size), 256, 128, 512, &err) == TK_OK)
            fail_msg("word %d", changes[i].word);
        words[changes[i].word] -= changes[i].added;
    }
    tk_buffer_free(&whole);
}

static tk_status read_array(const char *path, tk_error *err)
{
    tk_buffer content = {0};
    const tk_status status = tk_xdna_read_array(path, &content, err);
    tk_buffer_free(&content);
    return status;
}

static void a_file_may_have_8_mib(void **state)
{
    (void)state;
    tk_error err;
    const char *path = scratch_write("large", (uint32_t[]){0xdd, 0x11223344, 0x55667788, 0x99aabbcc}, 16);
    assert_int_equal(truncate(path, 8 * TK_MIB), 0);
    assert_ok(read_array(path, &err));
    assert_int_equal(truncate(path, 8 * TK_MIB + 1), 0);
    assert_fails(read_array(path, &err), TK_LIMIT, "over the limit");
    assert_fails(read_stream(path, 256, 128, 512, &err), TK_LIMIT, "over the limit");
}

/* The last kernel has the sizes given. */
static tk_status read_manifest(int count, int m, int k, int n, tk_error *err)
{
    tk_buffer text = {0};
    tk_buffer_append_text(&text, "{\"format\": \"troika-xdna-kernels\", \"version\": 1, \"folder\": \".\", "
                                 "\"layout\": \"bf16-awq4-128x64-8c\", \"kernels\": [");
    const char *const format = "{\"m\": %d, \"k\": %d, \"n\": %d, \"array\": \"a\", \"instructions\": \"i\"}%s";
    for (int i = 0; i < count - 1; i++)
        tk_buffer_printf(&text, format, 256, 128 * (i % 64 + 1), 512 * (i / 64 + 1), ",");
    tk_buffer_printf(&text, format, m, k, n, "]}");
    setenv("TROIKA_XDNA_MANIFEST", scratch_write("manifest.json", text.data, text.size), 1);
    tk_buffer_free(&text);
    tk_xdna_manifest manifest = {0};
    const tk_status status = tk_xdna_manifest_read(&manifest, err);
    tk_xdna_manifest_free(&manifest);
    return status;
}

static void a_manifest_is_limited_in_kernels_and_their_sizes(void **state)
{
    (void)state;
    tk_error err;
    assert_ok(read_manifest(4096, 256, 131072, 131072, &err));
    assert_fails(read_manifest(4097, 256, 131072, 131072, &err), TK_LIMIT, "more than 4096 kernels");
    assert_fails(read_manifest(1, 256, 131072 + 128, 512, &err), TK_INVALID, "up to 131072");
    assert_fails(read_manifest(1, 256, 128, 131072 + 512, &err), TK_INVALID, "up to 131072");
    assert_ok(read_manifest(2, 1024, 128, 512, &err));
    assert_fails(read_manifest(2, 2048, 128, 512, &err), TK_INVALID, "an M of 256, 512 or 1024");
}

static void a_manifest_of_the_first_version_opens(void **state)
{
    (void)state;
    tk_error err;
    tk_xdna_manifest manifest = {0};
    setenv("TROIKA_XDNA_MANIFEST", FIXTURE("stored/xdna-kernels-1.json"), 1);
    assert_ok(tk_xdna_manifest_read(&manifest, &err));
    assert_string_equal(manifest.folder, "/opt/heteroMosaic");
    assert_int_equal(manifest.count, 3);
    const tk_xdna_kernel *kernel = tk_xdna_manifest_find(&manifest, 512, (tk_xdna_shape){128, 512});
    assert_non_null(kernel);
    assert_string_equal(kernel->array, "final_256x128x512_64x128x64_8c_bf16_int4AWQ_bf16.pdi");
    assert_string_equal(kernel->instructions, "insts_512x128x512_64x128x64_8c_bf16_int4AWQ_bf16.txt");
    tk_xdna_manifest_free(&manifest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matrices_get_the_smallest_kernel_that_wastes_little),
        cmocka_unit_test(a_stream_is_refused_for_any_other_shape_or_when_cut),
        cmocka_unit_test(a_stream_that_could_reach_other_memory_is_refused),
        capped_test(a_file_may_have_8_mib),
        capped_test(a_manifest_is_limited_in_kernels_and_their_sizes),
        cmocka_unit_test(a_manifest_of_the_first_version_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
