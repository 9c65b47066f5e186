/* What is guessed, and when guessing stops. Times are made up, not measured. */
#include "support/test.h"

#include <stdbool.h>

#include "base/random.h"
#include "base/util.h"
#include "engine/draft/draft.h"

enum { PROMPT = 400, REPLY = 400 };

/* Decodes text[PROMPT..] where a pass costs 1, and `guess_cost` more for each guess. Returns the time for each token.
 */
static double decode(const int32_t *text, double guess_cost)
{
    int32_t tokens[PROMPT + REPLY];
    tk_drafter *drafter;
    tk_error err;
    assert_ok(tk_drafter_create(tokens, PROMPT + REPLY, &drafter, &err));
    memcpy(tokens, text, PROMPT * sizeof *text);
    tk_drafter_advance(drafter, PROMPT);
    double total = 0;
    for (int known = PROMPT; known < PROMPT + REPLY;) {
        const int most = PROMPT + REPLY - known - 1, n_guesses = tk_drafter_guess(drafter, most);
        assert_in_range(n_guesses, 0, TK_MIN(most, TK_MAX_DRAFT));
        assert_memory_equal(tokens, text, known * sizeof *text);
        tk_drafter_time(drafter, n_guesses, 1 + guess_cost * n_guesses);
        total += 1 + guess_cost * n_guesses;
        bool is_right = true;
        for (int i = 0; is_right; i++, known++) {
            is_right = i < n_guesses && tokens[known] == text[known];
            tokens[known] = text[known];
            tk_drafter_advance(drafter, known + 1);
        }
    }
    tk_drafter_destroy(drafter);
    return total / REPLY;
}

/* The reply copies the prompt, but for one token in `edit_every`. */
static const int32_t *text_of(int n_words, int edit_every)
{
    static int32_t text[PROMPT + REPLY];
    tk_random random = {1};
    for (int i = 0; i < PROMPT + REPLY; i++)
        text[i] = i < PROMPT || i % edit_every == 0 ? tk_random_int(&random, 0, n_words - 1) : text[i - PROMPT];
    return text;
}

static void a_copied_passage_is_guessed_through_its_edits(void **state)
{
    (void)state;
    assert_true(decode(text_of(1000, 1000), 0.15) < 0.25);
    assert_true(decode(text_of(1000, 25), 0.15) < 0.5);
}

static void a_short_loop_is_guessed_past_its_own_length(void **state)
{
    (void)state;
    int32_t text[PROMPT + REPLY];
    for (int i = 0; i < PROMPT + REPLY; i++) text[i] = i < PROMPT ? 100 + i : i % 3;
    assert_true(decode(text, 0.01) < 0.15);
}

/* Few words make many chance matches. */
static void guessing_stops_where_it_does_not_pay(void **state)
{
    (void)state;
    for (int n_words = 3; n_words < 1000; n_words *= 2) assert_true(decode(text_of(n_words, 1), 0.3) < 1.03);
    assert_true(decode(text_of(1000, 25), 1.2) < 1.08);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copied_passage_is_guessed_through_its_edits),
        cmocka_unit_test(a_short_loop_is_guessed_past_its_own_length),
        cmocka_unit_test(guessing_stops_where_it_does_not_pay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
