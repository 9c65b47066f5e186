/* The GGUF header parser, on headers built in memory. */
#include "support/test.h"

#include <stdio.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "file/tensor/gguf.h"
#include "support/gguf_writer.h"

enum { TYPE_F32 = 0, TYPE_Q4_K = 12, TYPE_TQ2_0 = 35, TYPE_NVFP4 = 40 };

static tk_buffer file;
static tk_gguf *gguf;
static bool needs_more;
static tk_error err;

/* Parses a copy of exactly that size and frees it, so that a sanitizer sees any read past it or after it. */
static tk_status parse_bytes(const char *data, size_t size_bytes)
{
    tk_gguf_destroy(gguf);
    char *copy = memcpy(tk_malloc(size_bytes), data, size_bytes);
    const tk_status status = tk_gguf_parse(copy, size_bytes, &gguf, &needs_more, &err);
    tk_free(copy);
    assert_int_equal(gguf != NULL, status == TK_OK);
    return status;
}

static tk_status parse(void)
{
    return parse_bytes(file.data, file.size);
}

static const struct {
    const char *key;
    int kind, size_bytes;
    int64_t value;
} integers[] = {
    {"u8", GGUF_U8, 1, 200},         {"i8", GGUF_I8, 1, -100},         {"u16", GGUF_U16, 2, 60000},
    {"i16", GGUF_I16, 2, -30000},    {"u32", GGUF_U32, 4, 4000000000}, {"i32", GGUF_I32, 4, -2000000000},
    {"u64", GGUF_U64, 8, INT64_MAX}, {"i64", GGUF_I64, 8, INT64_MIN},  {"bool", GGUF_BOOL, 1, 1},
};
static const char *const other_keys[] = {"huge", "f32", "f64", "name", "words", "shorts", "nested", "none"};

static void build_sample(void)
{
    gguf_begin(&file, 2, TK_COUNT(integers) + TK_COUNT(other_keys));
    for (size_t i = 0; i < TK_COUNT(integers); i++) {
        gguf_put_key(&file, integers[i].key, integers[i].kind);
        gguf_put(&file, (uint64_t)integers[i].value, (size_t)integers[i].size_bytes);
    }
    gguf_put_key(&file, "huge", GGUF_U64);
    gguf_put(&file, (uint64_t)1 << 63, 8);
    gguf_put_key(&file, "f32", GGUF_F32);
    gguf_put(&file, tk_float_bits(-0.25F), 4);
    gguf_put_key(&file, "f64", GGUF_F64);
    tk_buffer_append(&file, &(double){0.1}, 8);
    gguf_put_key(&file, "name", GGUF_STRING);
    gguf_put_string(&file, "tiny");
    gguf_put_array_key(&file, "words", GGUF_STRING, 3);
    gguf_put_string(&file, "one");
    gguf_put_string(&file, "");
    gguf_put_string(&file, "three");
    gguf_put_array_key(&file, "shorts", GGUF_I16, 2);
    gguf_put(&file, 0xfffe0007, 4);
    gguf_put_array_key(&file, "nested", GGUF_ARRAY, 1);
    gguf_put(&file, GGUF_STRING, 4);
    gguf_put(&file, 1, 8);
    gguf_put_string(&file, "inner");
    gguf_put_array_key(&file, "none", GGUF_STRING, 0);
    gguf_put_matrix(&file, "b", 512, 3, TYPE_Q4_K, 0);
    gguf_put_matrix(&file, "a", 5, 2, TYPE_F32, 864);
}

static void expect_text(const char *key, size_t index, const char *expected)
{
    tk_gguf_string text;
    assert_true(tk_gguf_text(tk_gguf_find(gguf, key), index, &text));
    assert_int_equal(text.size, strlen(expected));
    assert_memory_equal(text.data, expected, text.size);
}

static void every_kind_of_value_reads_back(void **state)
{
    (void)state;
    build_sample();
    assert_ok(parse());
    int64_t integer;
    double number;
    for (size_t i = 0; i < TK_COUNT(integers); i++) {
        const tk_gguf_value *value = tk_gguf_find(gguf, integers[i].key);
        assert_true(tk_gguf_int(value, 0, &integer) && integer == integers[i].value);
        assert_true(tk_gguf_number(value, 0, &number) && number == (double)integers[i].value);
        assert_false(tk_gguf_is_array(value));
        assert_int_equal(tk_gguf_length(value), 1);
    }
    assert_true(tk_gguf_number(tk_gguf_find(gguf, "huge"), 0, &number) && number == 0x1p63);
    assert_true(tk_gguf_number(tk_gguf_find(gguf, "f32"), 0, &number) && number == -0.25);
    assert_true(tk_gguf_number(tk_gguf_find(gguf, "f64"), 0, &number) && number == 0.1);
    assert_true(tk_gguf_int(tk_gguf_find(gguf, "shorts"), 1, &integer) && integer == -2);
    expect_text("name", 0, "tiny");
    expect_text("words", 1, "");
    expect_text("words", 2, "three");
    assert_true(tk_gguf_is_array(tk_gguf_find(gguf, "none")));
    assert_int_equal(tk_gguf_length(tk_gguf_find(gguf, "none")), 0);
}

static void a_wrong_question_leaves_the_answer_alone(void **state)
{
    (void)state;
    build_sample();
    assert_ok(parse());
    int64_t integer = 7;
    static const char *const not_integers[] = {"huge", "f32", "name", "nested", "none", "absent", "u", "u80"};
    for (size_t i = 0; i < TK_COUNT(not_integers); i++)
        assert_false(tk_gguf_int(tk_gguf_find(gguf, not_integers[i]), 0, &integer));
    assert_false(tk_gguf_int(tk_gguf_find(gguf, "shorts"), 2, &integer));
    assert_int_equal(integer, 7);
    assert_false(tk_gguf_text(tk_gguf_find(gguf, "words"), 3, &(tk_gguf_string){0}));
    assert_false(tk_gguf_text(tk_gguf_find(gguf, "u8"), 0, &(tk_gguf_string){0}));
    assert_false(tk_gguf_number(tk_gguf_find(gguf, "name"), 0, &(double){0}));
}

static void tensors_follow_the_aligned_header(void **state)
{
    (void)state;
    build_sample();
    file.data[4] = 2; /* version 2 has the same layout */
    assert_ok(parse());
    const tk_tensor *b = tk_gguf_tensor(gguf, 0), *a = tk_gguf_tensor(gguf, 1);
    assert_int_equal(tk_gguf_tensor_count(gguf), 2);
    assert_string_equal(b->name, "b");
    assert_int_equal(b->type, TK_Q4_K);
    assert_memory_equal(b->dims, ((int64_t[]){512, 3, 1, 1, 1}), sizeof b->dims);
    assert_int_equal(b->size_bytes, 6 * 144);
    assert_int_equal(b->offset, TK_ROUND_UP(file.size, 32));
    assert_int_equal(a->offset, b->offset + 864);
    assert_int_equal(a->fd, -1);
}

static tk_status parse_aligned(uint32_t alignment, uint64_t offset)
{
    gguf_begin(&file, 1, 1);
    gguf_put_u32_key(&file, "general.alignment", alignment);
    gguf_put_matrix(&file, "w", 1, 1, TYPE_F32, offset);
    return parse();
}

static void the_alignment_is_obeyed(void **state)
{
    (void)state;
    assert_ok(parse_aligned(4096, 8192));
    assert_int_equal(tk_gguf_tensor(gguf, 0)->offset, 3 * 4096);
    assert_fails(parse_aligned(64, 32), TK_INVALID, "tensor w: offset 32 is not a multiple of the alignment, 64");
    assert_fails(parse_aligned(0, 0), TK_INVALID, "general.alignment is 0");
}

static tk_status parse_matrix(uint64_t inputs, uint64_t rows, uint32_t type, uint64_t offset)
{
    gguf_begin(&file, 1, 0);
    gguf_put_matrix(&file, "w", inputs, rows, type, offset);
    return parse();
}

static void expect_other_type(uint32_t type, const char *name, uint64_t size_bytes)
{
    assert_ok(parse_matrix(256, 2, type, 0));
    assert_int_equal(tk_gguf_tensor(gguf, 0)->type, TK_TYPE_OTHER);
    assert_string_equal(tk_gguf_tensor(gguf, 0)->type_name, name);
    assert_int_equal(tk_gguf_tensor(gguf, 0)->size_bytes, size_bytes);
}

static void types_that_do_not_run_keep_their_names(void **state)
{
    (void)state;
    expect_other_type(TYPE_TQ2_0, "TQ2_0", 132);
    expect_other_type(TYPE_NVFP4, "NVFP4", 288);
    expect_other_type(5, "GGUF type 5", 0);
    expect_other_type(UINT32_MAX, "GGUF type 4294967295", 0);
}

static void impossible_tensors_are_refused(void **state)
{
    (void)state;
    assert_fails(parse_matrix(128, 2, TYPE_Q4_K, 0), TK_INVALID, "tensor w: a row of 128 values");
    assert_fails(parse_matrix((uint64_t)1 << 32, (uint64_t)1 << 32, TYPE_F32, 0), TK_LIMIT, "2^48 values");
    assert_fails(parse_matrix(0, UINT64_MAX, TYPE_F32, 0), TK_LIMIT, "2^48 values");
    assert_fails(parse_matrix(1, 1, TYPE_F32, -(uint64_t)32), TK_LIMIT, "offset 18446744073709551584");
}

static void hostile_counts_are_refused_not_awaited(void **state)
{
    (void)state;
    gguf_begin(&file, UINT64_MAX, 0);
    assert_fails(parse(), TK_LIMIT, "18446744073709551615 tensors");
    gguf_begin(&file, 0, 1 << 30);
    assert_fails(parse(), TK_LIMIT, "1073741824 metadata keys");
    gguf_begin(&file, 0, 1);
    gguf_put_array_key(&file, "wraps", GGUF_U64, (uint64_t)1 << 61);
    assert_fails(parse(), TK_LIMIT, "key wraps: a length of 2305843009213693952");
    gguf_begin(&file, 0, 1);
    gguf_put_key(&file, "text", GGUF_STRING);
    gguf_put(&file, UINT64_MAX, 8);
    assert_fails(parse(), TK_LIMIT, "limit of 256 MiB");
    assert_false(needs_more);
}

static tk_status parse_nested(int depth)
{
    gguf_begin(&file, 0, 1);
    gguf_put_key(&file, "deep", GGUF_ARRAY);
    for (int level = 1; level <= depth; level++) {
        gguf_put(&file, level < depth ? GGUF_ARRAY : GGUF_U8, 4);
        gguf_put(&file, level < depth, 8);
    }
    return parse();
}

static tk_status parse_keys(int count, int name_bytes)
{
    char name[2048];
    gguf_begin(&file, 0, (uint64_t)count);
    for (int i = 0; i < count; i++) {
        snprintf(name, sizeof name, "%0*x", name_bytes, i);
        gguf_put_u32_key(&file, name, 0);
    }
    return parse();
}

static tk_status parse_dimensions(int count)
{
    gguf_begin(&file, 1, 0);
    gguf_put_string(&file, "w");
    gguf_put(&file, (uint64_t)count, 4);
    for (int i = 0; i < count; i++) gguf_put(&file, 1, 8);
    gguf_put(&file, TYPE_F32, 4);
    gguf_put(&file, 0, 8);
    return parse();
}

/* Only its start: the parser asks for more of a header that is within the limit. */
static tk_status parse_header_of(uint64_t size_bytes)
{
    gguf_begin(&file, 0, 1);
    gguf_put_key(&file, "text", GGUF_STRING);
    gguf_put(&file, size_bytes - file.size - 8, 8);
    return parse();
}

static void each_limit_holds_at_its_value(void **state)
{
    (void)state;
    assert_ok(parse_nested(8));
    assert_fails(parse_nested(9), TK_LIMIT, "key deep: arrays nest over the limit of 8");
    assert_ok(parse_keys(1 << 16, 4));
    assert_fails(parse_keys((1 << 16) + 1, 4), TK_LIMIT, "65537 metadata keys");
    assert_ok(parse_keys(1, 1024));
    assert_fails(parse_keys(1, 1025), TK_LIMIT, "a name of 1025 bytes");
    assert_ok(parse_dimensions(5));
    assert_fails(parse_dimensions(6), TK_LIMIT, "6 dimensions");
    assert_fails(parse_header_of(256 * TK_MIB), TK_INVALID, "needs at least 268435456");
    assert_fails(parse_header_of(256 * TK_MIB + 1), TK_LIMIT, "limit of 256 MiB");

    const uint64_t extent = (uint64_t)1 << 48;
    assert_ok(parse_matrix(1, extent, TYPE_F32, extent));
    assert_fails(parse_matrix(1, extent + 1, TYPE_F32, 0), TK_LIMIT, "2^48 values");
    assert_fails(parse_matrix(1, 1, TYPE_F32, extent + 1), TK_LIMIT, "offset 281474976710657");
    assert_ok(parse_aligned(1 << 30, 0));
    assert_fails(parse_aligned((1 << 30) + 1, 0), TK_INVALID, "want 1 to 2^30");
    gguf_begin(&file, 1 << 20, 0);
    assert_fails(parse(), TK_INVALID, "truncated");
    gguf_begin(&file, (1 << 20) + 1, 0);
    assert_fails(parse(), TK_LIMIT, "1048577 tensors");
}

static void contradictory_metadata_is_refused(void **state)
{
    (void)state;
    gguf_begin(&file, 0, 3);
    gguf_put_u32_key(&file, "same", 1);
    gguf_put_u32_key(&file, "else", 1);
    gguf_put_u32_key(&file, "same", 2);
    assert_fails(parse(), TK_INVALID, "key same occurs twice");
    file.data[33] = '\0';
    assert_fails(parse(), TK_INVALID, "holds a NUL");
    gguf_begin(&file, 0, 1);
    gguf_put_key(&file, "odd", 13);
    assert_fails(parse(), TK_INVALID, "key odd: unknown value type 13");
}

#define BYTES(literal) literal, sizeof(literal) - 1

static void other_files_are_named(void **state)
{
    (void)state;
    static const struct {
        const char *data;
        size_t size_bytes;
        tk_status status;
        const char *words;
    } cases[] = {
        {BYTES("GGUF\0\0\0\3"), TK_UNSUPPORTED, "big-endian"},
        {BYTES("GGUF\1\0\0\0"), TK_UNSUPPORTED, "GGUF version 1;"},
        {BYTES("GGUF\4\0\0\0"), TK_UNSUPPORTED, "GGUF version 4;"},
        {BYTES("tjgg\3\0\0\0"), TK_UNSUPPORTED, "GGML format from before GGUF"},
        {BYTES("lmgg\0}\0\0"), TK_UNSUPPORTED, "GGML format from before GGUF"},
        {BYTES("version https://git-lfs.github.com/spec/v1\noid"), TK_INVALID, "Git LFS pointer"},
        {BYTES("\n <!DOCTYPE html><html>"), TK_INVALID, "web page"},
        {BYTES("{\"error\":\"Invalid username or password.\"}"), TK_INVALID, "JSON text"},
        {BYTES("PK\3\4\0\0\10\10"), TK_UNSUPPORTED, "PyTorch"},
        {BYTES("\x80\x02\x8a\x0al\xfc"), TK_UNSUPPORTED, "pickled PyTorch"},
        {BYTES("\x1f\x8b\x08\x00"), TK_UNSUPPORTED, "compressed"},
        {BYTES("\x40\0\0\0\0\0\0\0{\"w\":"), TK_UNSUPPORTED, "safetensors file"},
        {BYTES("\0\0\0\0\0\0\0\0"), TK_INVALID, "unfinished download"},
        {BYTES("hi"), TK_INVALID, "not a GGUF file"},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        assert_fails(parse_bytes(cases[i].data, cases[i].size_bytes), cases[i].status, cases[i].words);
        assert_false(needs_more);
    }
}

static void every_prefix_asks_for_more(void **state)
{
    (void)state;
    build_sample();
    for (size_t size = 0; size < file.size; size++) {
        assert_fails(parse_bytes(file.data, size), TK_INVALID, size ? "truncated" : "empty");
        assert_true(needs_more);
    }
}

static void a_large_vocabulary_reads_back(void **state)
{
    (void)state;
    enum { TOKENS = 150000 };
    char token[16];
    gguf_begin(&file, 0, 1);
    gguf_put_array_key(&file, "tokens", GGUF_STRING, TOKENS);
    for (int i = 0; i < TOKENS; i++) {
        snprintf(token, sizeof token, "%x", i);
        gguf_put_string(&file, token);
    }
    assert_ok(parse());
    for (int i = 0; i < TOKENS; i++) {
        snprintf(token, sizeof token, "%x", i);
        expect_text("tokens", (size_t)i, token);
    }
}

static void read_every_item(const tk_gguf_value *value)
{
    tk_gguf_string text;
    double number;
    for (size_t i = 0; i < tk_gguf_length(value); i++) {
        if (tk_gguf_text(value, i, &text)) assert_non_null(memmem(file.data, file.size, text.data, text.size));
        tk_gguf_number(value, i, &number);
    }
}

static void damaged_headers_fail_or_stay_in_bounds(void **state)
{
    (void)state;
    enum { ROUNDS = 20000 };
    tk_random random = {1};
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        build_sample();
        for (int hits = tk_random_int(&random, 1, 3); hits > 0; hits--)
            file.data[tk_random_next(&random) % file.size] = (char)tk_random_int(&random, 0, round % 2 ? 13 : 255);
        if (parse() != TK_OK) continue;
        accepted++;
        for (size_t i = 0; i < TK_COUNT(integers); i++) read_every_item(tk_gguf_find(gguf, integers[i].key));
        for (size_t i = 0; i < TK_COUNT(other_keys); i++) read_every_item(tk_gguf_find(gguf, other_keys[i]));
    }
    assert_in_range(accepted, ROUNDS / 20, ROUNDS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_value_reads_back),
        cmocka_unit_test(a_wrong_question_leaves_the_answer_alone),
        cmocka_unit_test(tensors_follow_the_aligned_header),
        cmocka_unit_test(the_alignment_is_obeyed),
        cmocka_unit_test(types_that_do_not_run_keep_their_names),
        cmocka_unit_test(impossible_tensors_are_refused),
        capped_test(hostile_counts_are_refused_not_awaited),
        capped_test(each_limit_holds_at_its_value),
        cmocka_unit_test(contradictory_metadata_is_refused),
        cmocka_unit_test(other_files_are_named),
        cmocka_unit_test(every_prefix_asks_for_more),
        cmocka_unit_test(a_large_vocabulary_reads_back),
        cmocka_unit_test(damaged_headers_fail_or_stay_in_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
