/* The JSON reader: against Jansson's parser where that accepts the text, and on Python's additions. */
#include "support/test.h"

#include <float.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "file/json.h"

static const char sample[] =
    "{\"a\": [0, -12, 3.5e-2, 1E+2, true, false, null, [], {}],\r\n\t\"\": \"\\n\\\"\\\\\\/\\b\\f\\r\\t\","
    " \"\\u00e9\": {\"b\": \"\\ud83d\\uDE00 \xe4\xb8\xad\", \"b\": 9223372036854775807}}";

static json_t *value;
static tk_error err;

static tk_status parse_bytes(const char *text, size_t size_bytes)
{
    json_decref(value);
    char *copy = memcpy(tk_malloc(size_bytes), text, size_bytes); /* no NUL follows, and a sanitizer checks that */
    const tk_status status = tk_json_parse(copy, size_bytes, &value, &err);
    tk_free(copy);
    assert_int_equal(value != NULL, status == TK_OK);
    return status;
}

static tk_status parse(const char *text)
{
    return parse_bytes(text, strlen(text));
}

static bool jansson_refuses_for_its_own_limits(const json_error_t *error)
{
    const enum json_error_code code = json_error_code(error);
    return code == json_error_numeric_overflow || code == json_error_null_byte_in_key ||
           strstr(error->text, "invalid Unicode");
}

static void damaged_text_reads_as_jansson_reads_it(void **state)
{
    (void)state;
    enum { ROUNDS = 20000 };
    static const char likely[] = "{}[]\",:\\ue.-+019 ";
    tk_random random = {1};
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        char text[sizeof sample - 1];
        memcpy(text, sample, sizeof text);
        for (int hits = round % 3; hits > 0; hits--) {
            const int byte = round % 2 ? likely[tk_random_int(&random, 0, 16)] : tk_random_int(&random, 1, 255);
            text[tk_random_next(&random) % sizeof text] = (char)byte;
        }
        json_error_t error;
        json_t *expected = json_loadb(text, sizeof text, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
        const tk_status status = parse_bytes(text, sizeof text);
        if (expected) assert_true(json_equal(value, expected));
        if (!expected && !jansson_refuses_for_its_own_limits(&error)) assert_int_equal(status, TK_INVALID);
        accepted += expected != NULL;
        json_decref(expected);
    }
    assert_in_range(accepted, ROUNDS / 3, ROUNDS * 2 / 3);
}

static void every_prefix_is_refused(void **state)
{
    (void)state;
    for (size_t size = 0; size < strlen(sample); size++) assert_int_equal(parse_bytes(sample, size), TK_INVALID);
}

static void pythons_numbers_are_read(void **state)
{
    (void)state;
    assert_ok(parse("\xef\xbb\xbf[1000000000000000019884624838656, -9223372036854775809, Infinity, -Infinity, 1e999, "
                    "NaN, \"NaN\"]"));
    static const double expected[] = {1e30, -0x1p63, DBL_MAX, -DBL_MAX, DBL_MAX};
    for (size_t i = 0; i < TK_COUNT(expected); i++)
        assert_true(json_real_value(json_array_get(value, i)) == expected[i]);
    assert_true(json_is_null(json_array_get(value, 5)));
    assert_string_equal(json_string_value(json_array_get(value, 6)), "NaN");
}

static void pythons_strings_are_read(void **state)
{
    (void)state;
    assert_ok(parse("{\"a\\u0000\": \"\\u0000b\", \"a\": \"\\ud800\\u0041\\udc00\"}"));
    const json_t *with_nul = json_object_getn(value, "a", 2);
    assert_int_equal(json_string_length(with_nul), 2);
    assert_memory_equal(json_string_value(with_nul), "\0b", 2);
    assert_string_equal(json_string_value(json_object_get(value, "a")), "\uFFFDA\uFFFD");
}

static void errors_say_where_and_why(void **state)
{
    (void)state;
    assert_fails(parse("{\n \"\xc3\xa9\": 1,}"), TK_INVALID, "line 2, column 9: expected a key in double quotes");
    assert_fails(parse("[1"), TK_INVALID, "but the text ends");
    assert_fails(parse("{} {}"), TK_INVALID, "column 4: expected the end");
    assert_fails(parse("\"\xe9\""), TK_INVALID, "expected UTF-8");
    assert_fails(parse("\xff\xfe{"), TK_UNSUPPORTED, "UTF-16");
    json_t *unique;
    assert_fails(tk_json_parse_unique(sample, strlen(sample), &unique, &err), TK_INVALID, "key b occurs twice");
}

static void nesting_is_limited(void **state)
{
    (void)state;
    tk_buffer text = {0};
    for (int i = 0; i < 2 * 257; i++) tk_buffer_append_text(&text, i < 257 ? "[" : "]");
    assert_ok(parse_bytes(text.data + 1, text.size - 2));
    assert_fails(parse(text.data), TK_LIMIT, "limit of 256");
    tk_buffer_free(&text);
}

static tk_status parse_list(const char *item_and_comma, size_t count)
{
    const size_t item_bytes = strlen(item_and_comma), size_bytes = 1 + count * item_bytes;
    char *text = tk_malloc(size_bytes);
    snprintf(text, size_bytes, "[%s", item_and_comma);
    for (size_t done = item_bytes; done < size_bytes - 1; done *= 2)
        memcpy(text + 1 + done, text + 1, TK_MIN(done, size_bytes - 1 - done));
    text[size_bytes - 1] = ']';
    const tk_status status = parse_bytes(text, size_bytes);
    tk_free(text);
    return status;
}

static void values_and_objects_are_limited(void **state)
{
    (void)state;
    /* The columns are those of the last items, so all before them were accepted. */
    assert_fails(parse_list("NaN,", 1 << 22), TK_LIMIT, "column 16777214: over the limit of 4194304 values");
    assert_fails(parse_list("{},", (1 << 20) + 1), TK_LIMIT, "column 3145731: over the limit of 1048576 objects");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_text_reads_as_jansson_reads_it),
        cmocka_unit_test(every_prefix_is_refused),
        cmocka_unit_test(pythons_numbers_are_read),
        cmocka_unit_test(pythons_strings_are_read),
        cmocka_unit_test(errors_say_where_and_why),
        capped_test(nesting_is_limited),
        capped_test(values_and_objects_are_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
