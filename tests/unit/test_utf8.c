/* The UTF-8 stream: known repairs, and agreement with utf8proc on what is valid. */
#include "support/test.h"

#include <utf8proc.h>

#include "base/random.h"
#include "base/util.h"
#include "text/utf8.h"

#define BAD "\xef\xbf\xbd"

static void repair(const char *bytes, size_t size, size_t step, tk_buffer *out)
{
    tk_utf8_stream stream = {0};
    for (size_t at = 0; at < size; at += step) tk_utf8_feed(&stream, bytes + at, TK_MIN(step, size - at), out);
    tk_utf8_finish(&stream, out);
}

static void repairs_as_python_does_however_it_is_cut(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a\xc3\xa9\xe2\x82\xac\xf0\x9f\xa6\x99", "a\xc3\xa9\xe2\x82\xac\xf0\x9f\xa6\x99"},
        {"\x80\xbf", BAD BAD},
        {"\xc0\xaf", BAD BAD},
        {"\xe0\x80\xaf", BAD BAD BAD},
        {"\xed\xa0\x80", BAD BAD BAD},
        {"\xf4\x90\x80\x80", BAD BAD BAD BAD},
        {"\xf0\x9f\xa6z", BAD "z"},
        {"\xe2\x82\xe2\x82\xac", BAD "\xe2\x82\xac"},
        {"z\xf0\x9f", "z" BAD},
        {"\xff\xf5", BAD BAD},
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++)
        for (size_t step = 1; step < 12; step++) {
            tk_buffer out = {0};
            repair(cases[i][0], strlen(cases[i][0]), step, &out);
            assert_string_equal(tk_buffer_text(&out), cases[i][1]);
            tk_buffer_free(&out);
        }
}

static void holds_back_half_a_character(void **state)
{
    (void)state;
    tk_utf8_stream stream = {0};
    tk_buffer out = {0};
    tk_utf8_feed(&stream, "\0\xe2\x82", 3, &out);
    assert_int_equal(out.size, 1);
    tk_utf8_feed(&stream, "\xac", 1, &out);
    tk_utf8_finish(&stream, &out);
    assert_int_equal(out.size, 4);
    assert_memory_equal(out.data, "\0\xe2\x82\xac", 4);
    tk_buffer_free(&out);
}

static size_t utf8proc_size(const char *bytes, size_t size)
{
    utf8proc_int32_t code;
    const utf8proc_ssize_t found = utf8proc_iterate((const utf8proc_uint8_t *)bytes, (utf8proc_ssize_t)size, &code);
    return found < 0 ? 0 : (size_t)found;
}

static void random_bytes_come_out_valid(void **state)
{
    (void)state;
    tk_random random = {1};
    for (int round = 0; round < 20000; round++) {
        char bytes[6];
        for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (char)tk_random_int(&random, 0x78, i % 4 ? 0xc4 : 0xff);
        const size_t size = (size_t)tk_random_int(&random, 1, sizeof bytes);
        assert_int_equal(tk_utf8_char_size(bytes, size), utf8proc_size(bytes, size));

        tk_buffer out = {0};
        repair(bytes, size, 1, &out);
        assert_true(out.size >= size);
        for (size_t at = 0, step; at < out.size; at += step) {
            step = utf8proc_size(out.data + at, out.size - at);
            assert_true(step > 0);
        }
        tk_buffer_free(&out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(repairs_as_python_does_however_it_is_cut),
        cmocka_unit_test(holds_back_half_a_character),
        cmocka_unit_test(random_bytes_come_out_valid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
