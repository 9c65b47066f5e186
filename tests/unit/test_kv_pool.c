/* The KV pool takes memory from its quota, and gives it back to the system. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model/state/kv.h"
#include "support/test.h"

enum { N_PAGES = 80 }; /* of 1 MiB, so three chunks */

#define PAGE_BYTES TK_MIB
static size_t taken_bytes, spare_bytes, mapped_bytes;

static bool take(tk_quota *quota, size_t size_bytes, bool is_needed)
{
    (void)quota;
    if (!is_needed && taken_bytes + size_bytes > spare_bytes) return false;
    taken_bytes += size_bytes;
    return true;
}

static void give_back(tk_quota *quota, size_t size_bytes)
{
    (void)quota;
    taken_bytes -= size_bytes;
}

static bool is_resident(const uint8_t *page)
{
    const uint8_t *middle = page + TK_MIB / 2;
    unsigned char in_core;
    assert_int_equal(mincore((void *)(middle - (uintptr_t)middle % (size_t)getpagesize()), 1, &in_core), 0);
    return in_core & 1;
}

static tk_kv_pool *filled_pool(tk_mapper *mapper, uint8_t **pages)
{
    static tk_quota quota = {take, give_back};
    tk_kv_pool *pool;
    tk_error err;
    assert_ok(tk_kv_pool_create(PAGE_BYTES, N_PAGES, &pool, &err));
    tk_kv_pool_set_quota(pool, &quota);
    tk_kv_pool_set_mapper(pool, mapper);
    for (int i = 0; i < N_PAGES; i++) {
        assert_ok(tk_kv_take(pool, &pages[i], &err));
        memset(pages[i], i, TK_MIB);
    }
    assert_int_equal(taken_bytes, N_PAGES * TK_MIB);
    return pool;
}

static void trimming_frees_scattered_pages_and_keeps_the_rest(void **state)
{
    (void)state;
    uint8_t *pages[N_PAGES];
    tk_kv_pool *pool = filled_pool(NULL, pages);
    for (int i = 0; i < N_PAGES; i += 2) tk_kv_release(pool, pages[i]);
    tk_kv_pool_trim(pool);
    assert_int_equal(taken_bytes, N_PAGES / 2 * TK_MIB);
    for (int i = 0; i < N_PAGES; i++) assert_int_equal(is_resident(pages[i]), i % 2);
    for (int i = 1; i < N_PAGES; i += 2)
        assert_true(pages[i][0] == i && pages[i][TK_MIB - 1] == i && !tk_kv_is_shared(pages[i]));

    spare_bytes = taken_bytes + 3 * TK_MIB;
    assert_true(tk_kv_pool_reserve(pool, 3));
    assert_false(tk_kv_pool_reserve(pool, 4));
    tk_error err;
    for (int i = 0; i < N_PAGES; i += 2) assert_ok(tk_kv_take(pool, &pages[i], &err));
    assert_fails(tk_kv_take(pool, pages, &err), TK_NO_MEMORY, "all in use");
    tk_kv_pool_destroy(pool);
    assert_int_equal(taken_bytes, 0);
}

static void *map(tk_mapper *mapper, size_t size_bytes, bool is_constant)
{
    (void)is_constant;
    if (size_bytes > mapper->largest_bytes) return NULL;
    mapped_bytes += size_bytes;
    return tk_map(size_bytes, false);
}

static void unmap(tk_mapper *mapper, void *memory, size_t size_bytes)
{
    (void)mapper;
    mapped_bytes -= size_bytes;
    tk_unmap(memory, size_bytes);
}

static void outdate(tk_mapper *mapper, const void *page, int first_token)
{
    (void)mapper, (void)page, (void)first_token;
}

static void a_mapper_gets_whole_chunks_back(void **state)
{
    (void)state;
    uint8_t *pages[N_PAGES];
    tk_mapper mapper = {9 * TK_MIB, map, unmap, outdate}; /* so the chunks shrink to 8 pages or fewer */
    tk_kv_pool *pool = filled_pool(&mapper, pages);
    for (int i = 1; i < N_PAGES; i++) tk_kv_release(pool, pages[i]);
    tk_kv_pool_trim(pool);
    assert_int_equal(mapped_bytes / TK_MIB, 8);
    tk_error err;
    for (int i = 1; i < N_PAGES; i++) {
        assert_ok(tk_kv_take(pool, &pages[i], &err));
        memset(pages[i], 1, TK_MIB);
    }
    assert_int_equal(pages[0][TK_MIB - 1], 0);
    tk_kv_pool_destroy(pool);
    assert_int_equal(mapped_bytes + taken_bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trimming_frees_scattered_pages_and_keeps_the_rest),
        cmocka_unit_test(a_mapper_gets_whole_chunks_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
