/* What is guessed, and when guessing stops. Times are made up, not measured. */
#include "support/test.h"

#include <math.h>
#include <stdbool.h>

#include "base/random.h"
#include "base/util.h"
#include "engine/draft/draft.h"
#include "engine/draft/prices.h"

enum { PROMPT = 400, REPLY = 400 };

/* Stands for a draft model. It knows the text, and is wrong at a share of the places. */
typedef struct {
    tk_guess_source source;
    const int32_t *text;
    double agreement, cost, spent;
    bool knows_when_wrong;
} helper;

static double helper_cost(tk_guess_source *source, const tk_guess_context *context)
{
    (void)context;
    return ((helper *)source)->cost;
}

static bool helper_guess(tk_guess_source *source, const tk_guess_context *context, tk_guess *out)
{
    helper *self = (helper *)source;
    const bool is_right = tk_random_unit(&(tk_random){(uint64_t)context->n_tokens}) < self->agreement;
    self->spent += self->cost;
    *out = (tk_guess){self->text[context->n_tokens] + !is_right, self->knows_when_wrong && is_right};
    return true;
}

static void helper_destroy(tk_guess_source *source)
{
    (void)source;
}

typedef struct {
    double row_cost; /* of each guess in a pass, where a plain pass costs 1 */
    int tile;        /* if not 0, the rows after the first are paid for so many at a time */
    bool replays;
    helper helper; /* used if it has a cost */
    double delay;  /* if not 0, it may guess during a check, which each such guess holds up by this much */
} setting;

static double pass_cost(const setting *with, int n_rows)
{
    const int extra_rows = TK_ROUND_UP(n_rows - 1, TK_MAX(with->tile, 1));
    return 1 + with->row_cost * extra_rows;
}

/* Decodes text[PROMPT..], and returns the time for each token. */
static double decode_with(const int32_t *text, setting with)
{
    static const tk_guess_methods methods = {{0.5, 0.5}, helper_cost, helper_guess, helper_destroy};
    int32_t tokens[PROMPT + REPLY];
    memcpy(tokens, text, PROMPT * sizeof *text);
    tk_drafter *drafter = tk_drafter_create(tokens, PROMPT, PROMPT + REPLY);
    assert_non_null(drafter);
    with.helper.source.methods = &methods;
    with.helper.text = text;
    if (with.helper.cost > 0) tk_drafter_add_source(drafter, &with.helper.source);
    double total = 0;
    for (int known = PROMPT, n_own = 1; known < PROMPT + REPLY;) {
        tk_guess_budget budget = {.most = TK_MIN(PROMPT + REPLY - known - 1, TK_MAX_DRAFT),
                                  .token_s = fmin((total + with.helper.spent + 1) / (known - PROMPT + 1), 1),
                                  .n_replayed = n_own,
                                  .replay_s = with.replays * with.row_cost};
        for (int n = 0; n <= budget.most; n++) budget.pass_s[n] = pass_cost(&with, n_own + n);
        const int n_guesses = tk_drafter_guess(drafter, known, &budget);
        assert_in_range(n_guesses, 0, budget.most);
        assert_memory_equal(tokens, text, known * sizeof *text);
        total += budget.pass_s[n_guesses];
        for (int most = with.delay ? (int)(1 / with.helper.cost) : 0;
             tk_drafter_gains_ahead(drafter, most, with.helper.cost, with.delay); most--) {
            assert_true(tk_drafter_guess_ahead(drafter));
            total += with.delay - with.helper.cost;
        }
        int n_right = 0;
        while (n_right < n_guesses && tokens[known + n_right] == text[known + n_right]) n_right++;
        n_own = with.replays && n_right < n_guesses ? n_own + n_right + 1 : 1;
        known += n_right + 1;
        tokens[known - 1] = text[known - 1];
    }
    tk_drafter_destroy(drafter);
    return (total + with.helper.spent) / REPLY;
}

static double decode(const int32_t *text, double row_cost)
{
    return decode_with(text, (setting){row_cost});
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

static double with_helper(const int32_t *text, double row_cost, double agreement, double cost)
{
    return decode_with(text, (setting){row_cost, .helper = {.agreement = agreement, .cost = cost}});
}

/* With n guesses in every step, a token takes (1 + 0.15 n) / (1 + a + ... + a^n). At a = 0.8 the best is 0.47. */
static void a_draft_gains_what_its_agreement_allows(void **state)
{
    (void)state;
    const int32_t *text = text_of(1000, 1);
    const double blind = with_helper(text, 0.05, 0.8, 0.1);
    assert_true(blind < 0.52);
    const helper graded = {.agreement = 0.8, .cost = 0.1, .knows_when_wrong = true};
    assert_true(decode_with(text, (setting){0.05, .helper = graded}) < 0.9 * blind);
    assert_true(decode_with(text, (setting){0.2, .tile = 4, .helper = graded}) < 0.8); /* one guess alone would lose */
}

static void a_draft_that_does_not_pay_is_given_up(void **state)
{
    (void)state;
    const int32_t *text = text_of(1000, 1);
    for (int percent = 0; percent <= 60; percent += 10)
        assert_true(with_helper(text, 0.2, percent / 100.0, 0.1) < 1.03);
    assert_true(with_helper(text, 0.05, 1, 1) < 1.001);
}

static void guesses_made_during_a_check_are_used_where_they_pay(void **state)
{
    (void)state;
    const int32_t *text = text_of(1000, 1);
    setting with = {0.05, .helper = {.agreement = 0.95, .cost = 0.1}};
    const double in_turns = decode_with(text, with);
    with.delay = 0.001;
    assert_true(decode_with(text, with) < 0.9 * in_turns);
    with.delay = 0.1;
    assert_true(decode_with(text, with) == in_turns);
    for (int percent = 1; percent < 10; percent++) {
        with.delay = percent / 100.0;
        assert_true(decode_with(text, with) < 1.02 * in_turns);
    }
}

static void a_passage_is_copied_without_asking_the_draft(void **state)
{
    (void)state;
    assert_true(with_helper(text_of(1000, 1000), 0.05, 0.8, 0.1) < decode(text_of(1000, 1000), 0.05) + 0.01);
}

static void replaying_is_paid_for(void **state)
{
    (void)state;
    assert_true(decode_with(text_of(1000, 25), (setting){0.1, .replays = true}) < 0.6);
    for (int percent = 20; percent <= 80; percent += 20) {
        const helper blind = {.agreement = percent / 100.0, .cost = 0.1};
        assert_true(decode_with(text_of(1000, 1), (setting){0.2, .replays = true, .helper = blind}) < 1.03);
    }
}

/* The prediction is three times too fast and has rows for nothing. Later the machine slows, while no pass is plain. */
static void prices_follow_the_passes(void **state)
{
    (void)state;
    static tk_prices prices;
    for (int i = 0; i < TK_PRICED_ROWS; i++) prices.predicted_s[i] = 1;
    for (int i = 0; i < 40; i++) tk_prices_observe(&prices, 1 + i % 4, 3 * (1 + 0.2 * (i % 4)));
    assert_float_equal(tk_price_s(&prices, 1), 3, 0.15);
    assert_float_equal(tk_price_s(&prices, 4), 4.8, 0.24);
    tk_prices_observe(&prices, 4, 500); /* held up */
    assert_true(tk_price_s(&prices, 4) < 5.5);
    for (int i = 0; i < 20; i++) tk_prices_observe(&prices, 4, 2 * 4.8);
    assert_float_equal(tk_price_s(&prices, 1), 6, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copied_passage_is_guessed_through_its_edits),
        cmocka_unit_test(a_short_loop_is_guessed_past_its_own_length),
        cmocka_unit_test(guessing_stops_where_it_does_not_pay),
        cmocka_unit_test(a_draft_gains_what_its_agreement_allows),
        cmocka_unit_test(a_draft_that_does_not_pay_is_given_up),
        cmocka_unit_test(guesses_made_during_a_check_are_used_where_they_pay),
        cmocka_unit_test(a_passage_is_copied_without_asking_the_draft),
        cmocka_unit_test(replaying_is_paid_for),
        cmocka_unit_test(prices_follow_the_passes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
