/* The prefix cache in memory, against a list of prefixes searched one by one. No model runs: each token's place in its
 * page holds a hash of the tokens up to it, so a wrong or overwritten page shows. */
#include "support/test.h"

#include "base/random.h"
#include "engine/cache/prefix_cache.h"
#include "engine/internal.h"
#include "support/random_model.h"

enum { LONGEST = 4 * TK_PAGE_TOKENS, BUDGET_PAGES = 24, N_HELD = 3 };

static loaded_model model;
static tk_error err;

static int set_up(void **state)
{
    (void)state;
    model = load_model(FIXTURE("models/llama.gguf"), (tk_engine_options){.threads = 1, .memory_bytes = 256 * TK_MIB});
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    unload_model(&model);
    return 0;
}

static size_t used_pages(void)
{
    return tk_kv_pool_usage(model.engine->kv).used_pages;
}

static tk_prefix_cache *create_cache(size_t max_pages)
{
    tk_prefix_cache *cache;
    assert_ok(tk_prefix_cache_create(model.engine->kv, max_pages, &cache, &err));
    return cache;
}

/* Checks the hashes before `first_new`, and writes the rest. */
static void stamp(const tk_sequence *sequence, int first_new)
{
    uint64_t hash = 1;
    for (int i = 0; i < sequence->length; i++) {
        hash = hash * 1000003 + (uint64_t)sequence->tokens[i];
        uint64_t *place = (uint64_t *)sequence->kv.pages[i / TK_PAGE_TOKENS] + i % TK_PAGE_TOKENS;
        if (i >= first_new) *place = hash;
        assert_int_equal(*place, hash);
    }
}

static void compute(tk_sequence *sequence, const int32_t *tokens, int n_tokens, bool exact)
{
    const int done = sequence->length;
    const size_t expected = used_pages() + tk_sequence_pages_needed(sequence, n_tokens - done);
    assert_ok(tk_sequence_reserve(sequence, n_tokens - done, &err));
    assert_int_equal(used_pages(), expected);
    tk_sequence_commit(sequence, tokens + done, n_tokens - done, exact);
    stamp(sequence, done);
}

static tk_sequence *look_up(tk_prefix_cache *cache, const int32_t *tokens, int n_tokens)
{
    tk_sequence *sequence;
    assert_ok(tk_sequence_create(model.engine, &sequence, &err));
    assert_ok(tk_prefix_cache_extend(cache, sequence, tokens, n_tokens, &err));
    return sequence;
}

/* One entry for each cached page: every token up to its last. */
typedef struct {
    int32_t tokens[LONGEST];
    int length;
    uint64_t used;
} entry;

typedef struct {
    entry entries[BUDGET_PAGES + 4];
    int count;
    uint64_t clock;
} naive_cache;

static int common(const entry *a, const int32_t *tokens, int n_tokens)
{
    int count = 0;
    while (count < a->length && count < n_tokens && a->tokens[count] == tokens[count]) count++;
    return count;
}

static int naive_look_up(const naive_cache *cache, const int32_t *tokens, int n_tokens)
{
    int best = 0;
    for (int i = 0; i < cache->count; i++) best = TK_MAX(best, common(&cache->entries[i], tokens, n_tokens));
    return best;
}

static bool naive_evict(naive_cache *cache)
{
    if (!cache->count) return false;
    int oldest = 0;
    for (int i = 1; i < cache->count; i++)
        if (cache->entries[i].used < cache->entries[oldest].used) oldest = i;
    cache->entries[oldest] = cache->entries[--cache->count];
    return true;
}

static bool sorts_before(const entry *a, const entry *b)
{
    const int at = common(a, b->tokens, b->length);
    return a->tokens[at] < b->tokens[at];
}

static void naive_add(naive_cache *cache, const int32_t *tokens, int n_tokens)
{
    for (int n_pages = TK_CEIL_DIV(n_tokens, TK_PAGE_TOKENS); n_pages > 0; n_pages--) {
        const int length = TK_MIN(n_pages * TK_PAGE_TOKENS, n_tokens);
        entry *found = NULL;
        for (entry *at = cache->entries; at < cache->entries + cache->count; at++)
            if (TK_CEIL_DIV(at->length, TK_PAGE_TOKENS) == n_pages &&
                common(at, tokens, length) == TK_MIN(length, at->length) && (!found || sorts_before(at, found)))
                found = at;
        if (!found) (found = &cache->entries[cache->count++])->length = 0;
        memcpy(found->tokens, tokens, (size_t)length * sizeof *tokens);
        found->length = TK_MAX(found->length, length);
        found->used = ++cache->clock;
    }
    while (cache->count > BUDGET_PAGES) naive_evict(cache);
}

/* Keeps a random part of an earlier prompt, often ending near a page's edge. */
static int vary(tk_random *random, const naive_cache *naive, int32_t tokens[LONGEST])
{
    if (naive->count) memcpy(tokens, naive->entries[tk_random_int(random, 0, naive->count - 1)].tokens, LONGEST * 4);
    const int near_edge = tk_random_int(random, 1, 3) * TK_PAGE_TOKENS + tk_random_int(random, -1, 1);
    const int kept = tk_random_int(random, 0, 2) ? tk_random_int(random, 0, LONGEST) : near_edge;
    for (int i = kept; i < LONGEST; i++) tokens[i] = tk_random_int(random, 0, 2);
    return tk_random_int(random, 0, 3) ? tk_random_int(random, 1, LONGEST) : near_edge;
}

static void it_agrees_with_a_list_of_prefixes(void **state)
{
    (void)state;
    static naive_cache naive;
    tk_prefix_cache *cache = create_cache(BUDGET_PAGES);
    tk_sequence *held[N_HELD] = {0};
    tk_random random = {5};
    int32_t tokens[LONGEST] = {0};
    for (int round = 0; round < 5000; round++) {
        const int n_tokens = vary(&random, &naive, tokens);
        tk_sequence **sequence = &held[round % N_HELD];
        if (*sequence) stamp(*sequence, LONGEST); /* eviction and others' writes have left it alone */
        tk_sequence_destroy(*sequence);
        *sequence = look_up(cache, tokens, n_tokens);
        assert_int_equal((*sequence)->length, naive_look_up(&naive, tokens, n_tokens));
        compute(*sequence, tokens, n_tokens, true);

        const int n_added = tk_random_int(&random, 0, 3) ? n_tokens : tk_random_int(&random, 0, n_tokens);
        tk_prefix_cache_add(cache, *sequence, n_added);
        naive_add(&naive, tokens, n_added);
        assert_int_equal(tk_prefix_cache_measure(cache).n_pages, naive.count);
        if (round % 50) continue;

        for (int i = 0; i < N_HELD; i++) {
            tk_sequence_destroy(held[i]);
            held[i] = NULL;
        }
        for (int n = tk_random_int(&random, 0, BUDGET_PAGES + 2); n > 0; n--)
            assert_int_equal(tk_prefix_cache_evict(cache), naive_evict(&naive));
        assert_int_equal(used_pages(), naive.count);
    }
    for (int i = 0; i < N_HELD; i++) tk_sequence_destroy(held[i]);
    tk_prefix_cache_destroy(cache);
    assert_int_equal(used_pages(), 0);
}

static void eviction_passes_over_pages_in_use(void **state)
{
    (void)state;
    tk_prefix_cache *cache = create_cache(100);
    static const int32_t older[100] = {1}, newer[100] = {2};
    tk_sequence *running = look_up(cache, older, 100), *finished = look_up(cache, newer, 100);
    compute(running, older, 100, true);
    compute(finished, newer, 100, true);
    tk_prefix_cache_add(cache, running, 100);
    tk_prefix_cache_add(cache, finished, 100);
    tk_sequence_destroy(finished);
    while (tk_prefix_cache_evict(cache)) continue;
    assert_int_equal(used_pages(), 2);
    assert_int_equal(tk_prefix_cache_measure(cache).n_pages, 2);
    tk_sequence_destroy(running);
    tk_prefix_cache_destroy(cache);
}

static void pages_remember_which_tokens_are_exact(void **state)
{
    (void)state;
    static const int32_t tokens[200] = {1};
    for (int exact_only = 0; exact_only < 2; exact_only++) {
        tk_prefix_cache *cache = create_cache(100);
        tk_sequence *mixed = look_up(cache, tokens, 200), *pure = look_up(cache, tokens, 200);
        compute(mixed, tokens, 70, true);
        compute(mixed, tokens, 200, false);
        tk_prefix_cache_add(cache, mixed, 200);
        tk_sequence *found = look_up(cache, tokens, 0);
        found->exact_only = exact_only;
        assert_ok(tk_prefix_cache_extend(cache, found, tokens, 200, &err));
        assert_int_equal(found->length, exact_only ? 70 : 200);
        assert_int_equal(found->exact_length, 70);
        tk_sequence_destroy(found);

        compute(pure, tokens, 200, true);
        tk_prefix_cache_add(cache, pure, 200);
        tk_prefix_cache_add(cache, mixed, 200); /* replaces nothing that is better */
        found = look_up(cache, tokens, 200);
        assert_int_equal(found->exact_length, 200);
        assert_ptr_equal(found->kv.pages[2], pure->kv.pages[2]);
        tk_sequence_destroy(found);
        tk_sequence_destroy(mixed);
        tk_sequence_destroy(pure);
        tk_prefix_cache_destroy(cache);
    }
}

static void a_lookup_among_thousands_of_conversations_takes_a_few_steps(void **state)
{
    (void)state;
    tk_prefix_cache *cache = create_cache(5000);
    int32_t tokens[30] = {0};
    for (int i = 0; i < 4096; i++) {
        tokens[20] = i; /* they part within the same page */
        tk_sequence *sequence = look_up(cache, tokens, 30);
        compute(sequence, tokens, 30, true);
        tk_prefix_cache_add(cache, sequence, 30);
        tk_sequence_destroy(sequence);
    }
    const uint64_t before = tk_prefix_cache_measure(cache).comparisons;
    tokens[20] = 1234;
    tk_sequence *sequence = look_up(cache, tokens, 30);
    assert_int_equal(sequence->length, 30);
    assert_in_range(tk_prefix_cache_measure(cache).comparisons - before, 1, 13);
    tk_sequence_destroy(sequence);
    tk_prefix_cache_destroy(cache);
}

static void a_long_prompt_is_not_searched_again_for_each_pass(void **state)
{
    (void)state;
    enum { PASSES = 100, PAGES = 8 * PASSES };
    static const int32_t tokens[PAGES * TK_PAGE_TOKENS];
    tk_prefix_cache *cache = create_cache(PAGES);
    tk_sequence *sequence = look_up(cache, tokens, 0);
    for (int pass = 0, rows = TK_COUNT(tokens) / PASSES; pass < PASSES; pass++) {
        assert_ok(tk_prefix_cache_extend(cache, sequence, tokens, TK_COUNT(tokens), &err));
        assert_ok(tk_sequence_reserve(sequence, rows, &err));
        tk_sequence_commit(sequence, tokens, rows, true);
        tk_prefix_cache_add(cache, sequence, sequence->length);
    }
    assert_int_equal(tk_prefix_cache_measure(cache).n_pages, PAGES);
    assert_in_range(tk_prefix_cache_measure(cache).comparisons, PAGES, (2 * PAGES + PASSES) * 10); /* binary searches */
    tk_sequence_destroy(sequence);
    tk_prefix_cache_destroy(cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_a_list_of_prefixes),
        cmocka_unit_test(eviction_passes_over_pages_in_use),
        cmocka_unit_test(pages_remember_which_tokens_are_exact),
        cmocka_unit_test(a_lookup_among_thousands_of_conversations_takes_a_few_steps),
        cmocka_unit_test(a_long_prompt_is_not_searched_again_for_each_pass),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
