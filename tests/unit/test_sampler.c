/* The sampler's distributions, against fractions worked out on paper and against a sampler that sorts. */
#include "support/test.h"

#include <math.h>

#include "base/random.h"
#include "base/util.h"
#include "engine/sample/logits.h"
#include "engine/sample/sampler.h"

#define MAX_VOCAB 64
#define DRAWS 10000

static const tk_sampler_options unfiltered = {.temperature = 1, .top_p = 1, .repeat_penalty = 1, .penalty_window = 64};

/* `weights` need not add up to 1. A token of weight 0 must never come; the others within five standard deviations. */
static void assert_draws(const tk_sampler_options *options, const float *logits, int n_vocab, const double *weights,
                         int draws)
{
    tk_error err;
    tk_sampler *sampler;
    int counts[MAX_VOCAB] = {0};
    assert_ok(tk_sampler_create(options, n_vocab, &sampler, &err));
    for (int i = 0; i < draws; i++) {
        int32_t token;
        assert_ok(tk_sampler_choose(sampler, logits, NULL, 0, &token, &err));
        counts[token]++;
    }
    tk_sampler_destroy(sampler);

    double total = 0;
    for (int i = 0; i < n_vocab; i++) total += weights[i];
    for (int i = 0; i < n_vocab; i++) {
        const double p = weights[i] / total, slack = p > 0 ? 5 * sqrt(draws * p * (1 - p)) + 2 : 0;
        if (fabs(counts[i] - draws * p) > slack) fail_msg("token %d came %d times, not %g", i, counts[i], draws * p);
    }
}

static void each_filter_gives_the_distribution_worked_out_on_paper(void **state)
{
    (void)state;
    const float logits[] = {logf(0.1F), logf(0.4F), logf(0.2F), logf(0.3F)};
    static const struct {
        float temperature;
        int top_k;
        float top_p, min_p;
        double weights[4];
    } cases[] = {
        {1, 0, 1, 0, {1, 4, 2, 3}},
        {0.5F, 0, 1, 0, {1, 16, 4, 9}},
        {0, 0, 1, 0, {0, 1, 0, 0}},
        {1e-30F, 0, 1, 0, {0, 1, 0, 0}},
        {1, 2, 1, 0, {0, 4, 0, 3}},
        {1, 99, 1, 0, {1, 4, 2, 3}},
        {1, 0, 0.69F, 0, {0, 4, 0, 3}},
        {1, 0, 0.71F, 0, {0, 4, 2, 3}},
        {1, 0, 0, 0, {0, 1, 0, 0}},
        {1, 0, 1, 0.45F, {0, 4, 2, 3}},
        {1, 0, 1, 1, {0, 1, 0, 0}},
        {1, 3, 0.75F, 0, {0, 4, 0, 3}},     /* top-p counts within the top k: 7/9 passes 0.75 */
        {1, 0, 0.75F, 0.45F, {0, 4, 2, 3}}, /* but before min-p: 7/10 does not */
        {0.5F, 0, 0.75F, 0, {0, 16, 4, 9}}, /* and before the temperature, where 25/30 would */
        {0.5F, 0, 1, 0.45F, {0, 16, 4, 9}}, /* as min-p does */
    };
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        tk_sampler_options options = unfiltered;
        options.temperature = cases[i].temperature;
        options.top_k = cases[i].top_k;
        options.top_p = cases[i].top_p;
        options.min_p = cases[i].min_p;
        assert_draws(&options, logits, 4, cases[i].weights, DRAWS);
    }
}

static void weigh_by_sorting(const tk_sampler_options *options, const float *logits, int n_vocab, double *weights)
{
    int order[MAX_VOCAB];
    for (int i = 0; i < n_vocab; i++) {
        int rank = 0;
        for (int j = 0; j < n_vocab; j++) rank += logits[j] > logits[i] || (logits[j] == logits[i] && j < i);
        order[rank] = i;
        weights[i] = 0;
    }
    const int k = options->top_k > 0 ? TK_MIN(options->top_k, n_vocab) : n_vocab;
    double total = 0, so_far = 0;
    for (int i = 0; i < k; i++) total += exp((double)logits[order[i]]);
    for (int i = 0; i < k && so_far < options->top_p; i++) {
        const double logit = logits[order[i]];
        so_far += exp(logit) / total;
        if (exp(logit - logits[order[0]]) >= options->min_p) weights[order[i]] = exp(logit / options->temperature);
    }
}

static void agrees_with_a_sampler_that_sorts(void **state)
{
    (void)state;
    tk_random random = {2};
    for (int round = 0; round < 60; round++) {
        const int n_vocab = tk_random_int(&random, 1, MAX_VOCAB);
        float logits[MAX_VOCAB];
        for (int i = 0; i < n_vocab; i++) logits[i] = (float)tk_random_int(&random, -12, 12) / 4; /* with ties */
        tk_sampler_options options = unfiltered;
        options.seed = (uint64_t)round;
        options.temperature = 20; /* nearly flat, so that one token too many or too few shows */
        if (round % 2) options.top_k = tk_random_int(&random, 1, MAX_VOCAB);
        if (round % 3) options.top_p = (float)tk_random_unit(&random);
        if (round % 5 < 2) options.min_p = (float)tk_random_unit(&random) / 4;
        double weights[MAX_VOCAB];
        weigh_by_sorting(&options, logits, n_vocab, weights);
        assert_draws(&options, logits, n_vocab, weights, 2000);
    }
}

static int32_t choose_twice(const tk_sampler_options *options, const float logits[3], const int32_t history[3])
{
    tk_error err;
    tk_sampler *sampler;
    int32_t token, again;
    assert_ok(tk_sampler_create(options, 3, &sampler, &err));
    assert_ok(tk_sampler_choose(sampler, logits, history, 3, &token, &err));
    assert_ok(tk_sampler_choose(sampler, logits, history, 3, &again, &err));
    assert_int_equal(token, again);
    tk_sampler_destroy(sampler);
    return token;
}

static void penalties_move_a_logit_by_exactly_their_amount(void **state)
{
    (void)state;
    static const struct {
        float logit, repeat, presence, frequency;
        int window;
        float expected;
    } cases[] = {
        {6, 2, 0, 0, 64, 3},  {-6, 2, 0, 0, 64, -12}, {6, 1, 1.5F, 0, 64, 4.5F}, {6, 1, 0, 1.5F, 64, 3},
        {6, 2, 1, 2, -1, -2}, {6, 2, 1, 2, 2, 0},     {6, 2, 1, 2, 1, 6},        {6, 2, 1, 2, 0, 6},
    };
    const int32_t history[] = {0, 0, 2};
    for (size_t i = 0; i < TK_COUNT(cases); i++) {
        const tk_sampler_options options = {
            .repeat_penalty = cases[i].repeat,
            .presence_penalty = cases[i].presence,
            .frequency_penalty = cases[i].frequency,
            .penalty_window = cases[i].window,
        };
        /* Token 1 is a yardstick, set just below and just above where token 0 should land. */
        assert_int_equal(choose_twice(&options, (float[]){cases[i].logit, cases[i].expected - 0.01F, -99}, history), 0);
        assert_int_equal(choose_twice(&options, (float[]){cases[i].logit, cases[i].expected + 0.01F, -99}, history), 1);
    }
}

static void biases_add_up_and_a_ban_is_final(void **state)
{
    (void)state;
    tk_error err;
    tk_sampler *sampler;
    int32_t token;
    const float logits[] = {0, 3, -5};
    assert_ok(tk_sampler_create(&(tk_sampler_options){.repeat_penalty = 1}, 3, &sampler, &err));
    static const struct {
        int32_t token;
        float bias;
        int32_t winner;
    } steps[] = {{0, 2, 1}, {0, 2, 0}, {2, INFINITY, 2}, {2, -INFINITY, 0}, {2, INFINITY, 0}, {0, -INFINITY, 1}};
    for (size_t i = 0; i < TK_COUNT(steps); i++) {
        assert_ok(tk_sampler_add_bias(sampler, steps[i].token, steps[i].bias, &err));
        assert_ok(tk_sampler_choose(sampler, logits, NULL, 0, &token, &err));
        assert_int_equal(token, steps[i].winner);
    }
    assert_ok(tk_sampler_add_bias(sampler, 1, -INFINITY, &err));
    assert_fails(tk_sampler_choose(sampler, logits, NULL, 0, &token, &err), TK_INVALID, "ban every token");
    assert_fails(tk_sampler_add_bias(sampler, 3, 1, &err), TK_INVALID, "0 to 2");
    tk_sampler_destroy(sampler);
}

static void a_logit_that_is_not_finite_is_an_error(void **state)
{
    (void)state;
    tk_error err;
    tk_sampler *sampler;
    int32_t token;
    assert_ok(tk_sampler_create(&unfiltered, 2, &sampler, &err));
    const float rows[][2] = {{1, NAN}, {INFINITY, 1}, {1, -INFINITY}};
    for (size_t i = 0; i < TK_COUNT(rows); i++)
        assert_fails(tk_sampler_choose(sampler, rows[i], NULL, 0, &token, &err), TK_IO, "may be damaged");
    tk_sampler_destroy(sampler);
}

static void log_probabilities_and_divergence_match_their_definitions(void **state)
{
    (void)state;
    const float even[] = {1000, 1000}, quarter[] = {0, logf(3)};
    assert_true(fabs(tk_logits_log_total(even, 2) - (1000 + log(2))) < 1e-12);
    assert_true(fabs(tk_logits_divergence(even, quarter, 2) - (0.5 * log(2) + 0.5 * log(2.0 / 3))) < 1e-7);
    assert_true(fabs(tk_logits_divergence(quarter, even, 2) - (0.25 * log(0.5) + 0.75 * log(1.5))) < 1e-7);
    assert_true(tk_logits_divergence(quarter, quarter, 2) == 0);
}

/* Of 32 nearly equal tokens, the likeliest comes 1 time in 20. The draft's logits are each off by up to 0.2. */
static void a_draft_that_is_nearly_right_foresees_most_draws(void **state)
{
    (void)state;
    enum { N = 32, AHEAD = 3, ROUNDS = 1000 };
    tk_error err;
    tk_sampler *sampler, *undisturbed;
    tk_random random = {1};
    float logits[N], drafted[N];
    for (int i = 0; i < N; i++) logits[i] = (float)tk_random_unit(&random);
    for (int i = 0; i < N; i++) drafted[i] = logits[i] + 0.4F * (float)tk_random_unit(&random) - 0.2F;
    assert_ok(tk_sampler_create(&unfiltered, N, &sampler, &err));
    assert_ok(tk_sampler_create(&unfiltered, N, &undisturbed, &err));
    int n_right = 0;
    for (int round = 0; round < ROUNDS; round++) {
        int32_t exact, guessed, token, same;
        assert_true(tk_sampler_foresee(sampler, logits, NULL, 0, AHEAD, &exact) > 0);
        assert_true(tk_sampler_foresee(sampler, drafted, NULL, 0, AHEAD, &guessed) <= 1);
        for (int i = 0; i <= AHEAD; i++) {
            assert_ok(tk_sampler_choose(sampler, logits, NULL, 0, &token, &err));
            assert_ok(tk_sampler_choose(undisturbed, logits, NULL, 0, &same, &err));
            assert_int_equal(token, same);
        }
        assert_int_equal(exact, token);
        n_right += guessed == token;
    }
    assert_in_range(n_right, ROUNDS * 80 / 100, ROUNDS - 1);
    tk_sampler_destroy(sampler);
    tk_sampler_destroy(undisturbed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_filter_gives_the_distribution_worked_out_on_paper),
        cmocka_unit_test(agrees_with_a_sampler_that_sorts),
        cmocka_unit_test(penalties_move_a_logit_by_exactly_their_amount),
        cmocka_unit_test(biases_add_up_and_a_ban_is_final),
        cmocka_unit_test(a_draft_that_is_nearly_right_foresees_most_draws),
        cmocka_unit_test(a_logit_that_is_not_finite_is_an_error),
        cmocka_unit_test(log_probabilities_and_divergence_match_their_definitions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
