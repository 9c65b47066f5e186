/* The thread pool. */
#include <stdatomic.h>
#include <unistd.h>

#include "base/pool.h"
#include "base/random.h"
#include "support/test.h"

enum { THREADS = 4, MOST_UNITS = 500 };

typedef struct {
    int visits[MOST_UNITS];
    int largest_claim;
    atomic_int inside[THREADS], faults, done;
} tally;

static void count_visits(void *context, int first, int end, int thread)
{
    tally *t = context;
    if (atomic_fetch_add(&t->inside[thread], 1) || end - first > t->largest_claim) t->faults++;
    for (int unit = first; unit < end; unit++) t->visits[unit]++;
    t->inside[thread]--;
}

static tk_pool *make_pool(void)
{
    tk_error err;
    tk_pool *pool;
    assert_ok(tk_pool_create(&(tk_cores){.threads = THREADS}, &pool, &err));
    return pool;
}

static void every_unit_is_done_once(void **state)
{
    (void)state;
    tk_pool *pool = make_pool();
    tk_random random = {1};
    for (int round = 0; round < 2000; round++) {
        if (round % 500 == 0) usleep(10000); /* long enough for the workers to fall asleep */
        const int n_units = tk_random_int(&random, 0, MOST_UNITS);
        const bool streams = tk_random_int(&random, 0, 1);
        tally t = {.largest_claim = streams ? n_units : tk_random_int(&random, 1, 40)};
        if (streams)
            tk_pool_stream(pool, n_units, count_visits, &t);
        else
            tk_pool_run(pool, n_units, t.largest_claim, count_visits, &t);
        assert_int_equal(t.faults, 0);
        for (int unit = 0; unit < MOST_UNITS; unit++) assert_int_equal(t.visits[unit], unit < n_units);
    }
    tk_pool_destroy(pool);
}

/* Whoever has unit 0 stands still until all else is done, so the run ends only if the others take over its share. */
static void stall_on_the_first(void *context, int first, int end, int thread)
{
    (void)thread;
    tally *t = context;
    if (first == 0) t->largest_claim = end;
    for (t->done += end - first; first == 0 && t->done < MOST_UNITS;) usleep(100);
}

static void a_slow_core_holds_only_part_of_a_fair_share(void **state)
{
    (void)state;
    tk_pool *pool = make_pool();
    tally t = {0};
    tk_pool_run(pool, MOST_UNITS, MOST_UNITS, stall_on_the_first, &t);
    assert_in_range(t.largest_claim, 1, MOST_UNITS / THREADS / 3);
    tally streamed = {0};
    tk_pool_stream(pool, MOST_UNITS, stall_on_the_first, &streamed);
    assert_in_range(streamed.largest_claim, 1, MOST_UNITS / THREADS / 2);
    tk_pool_destroy(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_unit_is_done_once),
        cmocka_unit_test(a_slow_core_holds_only_part_of_a_fair_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
