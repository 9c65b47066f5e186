/* Stop strings, against a search of the whole text. */
#include "support/test.h"

#include "base/random.h"
#include "base/util.h"
#include "text/stop.h"

static void holds_back_a_start_and_gives_it_up_when_it_fails(void **state)
{
    (void)state;
    tk_error err;
    tk_stop *stop;
    assert_ok(tk_stop_create((const char *[]){"\nUser:"}, 1, &stop, &err));
    assert_false(tk_stop_feed(stop, "Hi\nUs", 5));
    assert_int_equal(tk_stop_clear_bytes(stop), 2);
    assert_false(tk_stop_feed(stop, "ed\n", 3));
    assert_int_equal(tk_stop_clear_bytes(stop), 7);
    assert_false(tk_stop_feed(stop, "User", 4));
    assert_true(tk_stop_feed(stop, ": more", 6));
    assert_int_equal(tk_stop_clear_bytes(stop), 7);
    tk_stop_destroy(stop);
}

static void refuses_empty_and_broken_strings(void **state)
{
    (void)state;
    tk_error err;
    tk_stop *stop;
    const char *const empty[] = {"a", ""}, *const broken[] = {"\xe4\xb8"};
    assert_fails(tk_stop_create(empty, 2, &stop, &err), TK_INVALID, "empty");
    assert_fails(tk_stop_create(broken, 1, &stop, &err), TK_INVALID, "not UTF-8");
    assert_null(stop);
}

static void random_word(tk_random *random, char *word, int size)
{
    for (int i = 0; i < size; i++) word[i] = (char)tk_random_int(random, 'a', 'b');
    word[size] = '\0';
}

static bool search(const char *text, size_t size, const char *const *strings, int count, size_t *clear)
{
    for (size_t end = 1; end <= size; end++)
        for (*clear = 0; *clear < end; ++*clear)
            for (int i = 0; i < count; i++)
                if (strlen(strings[i]) == end - *clear && !memcmp(strings[i], text + *clear, end - *clear)) return true;
    for (*clear = 0; *clear < size; ++*clear)
        for (int i = 0; i < count; i++)
            if (!strncmp(strings[i], text + *clear, size - *clear)) return false;
    return false;
}

static void agrees_with_a_plain_search_however_the_text_is_cut(void **state)
{
    (void)state;
    tk_error err;
    tk_random random = {1};
    int n_found = 0;
    for (int round = 0; round < 2000; round++) {
        char words[3][9], text[41];
        const char *const strings[] = {words[0], words[1], words[2]};
        const int count = tk_random_int(&random, 0, 3);
        for (int i = 0; i < count; i++) random_word(&random, words[i], tk_random_int(&random, 1, 8));
        random_word(&random, text, 40);

        tk_stop *stop;
        assert_ok(tk_stop_create(strings, count, &stop, &err));
        bool found = false;
        for (size_t at = 0, shown = 0, clear; at < 40; shown = clear) {
            const size_t wanted = (size_t)tk_random_int(&random, 0, 5), size = TK_MIN(wanted, 40 - at);
            found = tk_stop_feed(stop, text + at, size);
            at += size;
            assert_int_equal(found, search(text, at, strings, count, &clear));
            assert_int_equal(tk_stop_clear_bytes(stop), clear);
            assert_true(clear >= shown);
        }
        n_found += found;
        tk_stop_destroy(stop);
    }
    assert_in_range(n_found, 500, 1500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holds_back_a_start_and_gives_it_up_when_it_fails),
        cmocka_unit_test(refuses_empty_and_broken_strings),
        cmocka_unit_test(agrees_with_a_plain_search_however_the_text_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
