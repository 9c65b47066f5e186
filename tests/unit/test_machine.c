/* The choice of cores and the memory budget, on imitations of /proc and /sys. */
#include "support/test.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/system/budget.h"
#include "base/system/cgroup.h"
#include "base/system/topology.h"
#include "base/util.h"

#define V2_MOUNT "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

static char machine[32], root[PATH_MAX];

static void put(const char *name, const char *format, ...) TK_PRINTF(2);
static void put(const char *name, const char *format, ...)
{
    char path[256], text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(path, sizeof path, "%s/%s", machine, name);
    scratch_write(path, text, strlen(text));
}

static int new_machine(void **state)
{
    (void)state;
    static int count;
    snprintf(machine, sizeof machine, "machine%d", count++);
    snprintf(root, sizeof root, "%s", scratch_path(machine));
    put("proc/meminfo", "MemTotal: 9000000 kB\nMemFree: 1000 kB\nMemAvailable:    8388608 kB\n");
    return setenv("HWLOC_FSROOT", root, 1) | setenv("TROIKA_SYSTEM_ROOT", root, 1);
}

static const char *cpu_file(int cpu, const char *name)
{
    static char path[128];
    snprintf(path, sizeof path, "sys/devices/system/cpu/cpu%d/%s", cpu, name);
    return path;
}

/* CPU i is on core `core_of[i] - 'a'`. `capacities` has one figure for each core, or is NULL. */
static void put_cpus(const char *core_of, const int *capacities)
{
    const int count = (int)strlen(core_of);
    put("sys/devices/system/cpu/online", "0-%d\n", count - 1);
    for (int cpu = 0; cpu < count; cpu++) {
        unsigned siblings = 0;
        for (int other = 0; other < count; other++) siblings |= (unsigned)(core_of[other] == core_of[cpu]) << other;
        put(cpu_file(cpu, "topology/core_cpus"), "%08x\n", siblings);
        put(cpu_file(cpu, "topology/package_cpus"), "%08x\n", (1U << count) - 1);
        put(cpu_file(cpu, "topology/core_id"), "%d\n", core_of[cpu] - 'a');
        if (capacities) put(cpu_file(cpu, "cpu_capacity"), "%d\n", capacities[core_of[cpu] - 'a']);
    }
}

static void put_rk3588(void)
{
    put_cpus("abcdefgh", (const int[]){414, 414, 414, 414, 1002, 1002, 1024, 1024});
}

static cpu_set_t set_of(unsigned mask)
{
    cpu_set_t set = {0};
    for (int cpu = 0; cpu < 32; cpu++)
        if (mask >> cpu & 1) CPU_SET(cpu, &set);
    return set;
}

/* `confined_to` is 0 if the threads should roam the mask. */
static void expect_cores(unsigned mask, int asked, int threads, unsigned confined_to, const char *reason)
{
    const cpu_set_t allowed = set_of(mask), cpus = set_of(confined_to ? confined_to : mask);
    const tk_cores cores = tk_cores_choose_under(root, &allowed, asked);
    assert_string_equal(cores.reason, reason);
    assert_int_equal(cores.threads, threads);
    assert_int_equal(cores.confined, confined_to != 0);
    assert_true(CPU_EQUAL(&cores.cpus, &cpus));
}

static void little_cores_are_left_out(void **state)
{
    (void)state;
    put_rk3588();
    expect_cores(0xff, 0, 4, 0xf0, "4 big cores of 8");
    expect_cores(0x1f, 0, 1, 0x10, "1 big core of 5");
    expect_cores(0x0f, 0, 4, 0, "4 physical cores");
    expect_cores(0xff, 3, 3, 0xf0, "as asked");
    expect_cores(0xff, 4, 4, 0xf0, "as asked");
    expect_cores(0xff, 5, 5, 0, "as asked");
    put_cpus("abcdefgh", (const int[]){530, 530, 530, 530, 1024, 1024, 1024, 1024}); /* not scaled by the clock */
    expect_cores(0xff, 0, 4, 0xf0, "4 big cores of 8");
}

static void little_cores_are_spare_unless_threads_roam_or_a_quota_binds(void **state)
{
    (void)state;
    put_rk3588();
    const cpu_set_t allowed = set_of(0xfe), little = set_of(0x0e);
    const tk_cores usual = tk_cores_choose_under(root, &allowed, 0), roaming = tk_cores_choose_under(root, &allowed, 5);
    put("proc/self/cgroup", "0::/\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("sys/fs/cgroup/cpu.max", "400000 100000\n");
    const tk_cores limited = tk_cores_choose_under(root, &allowed, 0);
    assert_true(CPU_EQUAL(&usual.slow_cpus, &little));
    assert_int_equal(CPU_COUNT(&roaming.slow_cpus) + CPU_COUNT(&limited.slow_cpus), 0);
}

static void compact_cores_stay_and_siblings_count_once(void **state)
{
    (void)state;
    put_cpus("abcdefghijklabcdefghijkl", (const int[]){1024, 1024, 1024, 1024, 654, 654, 654, 654, 654, 654, 654, 654});
    expect_cores(0xffffff, 0, 12, 0, "12 physical cores");
    expect_cores(0x001001, 0, 1, 0, "1 physical core");
    expect_cores(0x003006, 0, 3, 0, "3 physical cores");
}

static void cores_without_capacities_are_equal(void **state)
{
    (void)state;
    put_cpus("aabbcdef", NULL);
    expect_cores(0xff, 0, 6, 0, "6 physical cores");
}

static void a_mask_that_hwloc_does_not_know_is_trusted(void **state)
{
    (void)state;
    put_cpus("ab", NULL);
    expect_cores(0x70, 0, 3, 0, "3 physical cores");
}

static void the_tightest_v2_quota_holds(void **state)
{
    (void)state;
    put_rk3588();
    put("proc/self/cgroup", "0::/pods/one\n");
    put("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\nnonsense\n" V2_MOUNT);
    put("sys/fs/cgroup/pods/one/cpu.max", "max 100000\n");
    expect_cores(0xff, 0, 4, 0xf0, "4 big cores of 8");
    put("sys/fs/cgroup/pods/one/cpu.max", "150000 50000\n");
    expect_cores(0xff, 0, 3, 0xf0, "a CPU quota of 3 on 8 cores");
    put("sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
    expect_cores(0xff, 0, 2, 0xf0, "a CPU quota of 2 on 8 cores");
    put("sys/fs/cgroup/cpu.max", "20000 100000\n");
    expect_cores(0xff, 0, 1, 0xf0, "a CPU quota of 1 on 8 cores");
    expect_cores(0xff, 8, 8, 0, "as asked");
}

static void a_v1_container_sees_its_group_at_the_mount(void **state)
{
    (void)state;
    put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/a\\x2db:c/job\n0::/\n");
    put("proc/self/mountinfo", "40 36 0:33 /a\\134x2db:c /my\\040cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                               "41 36 0:33 /a /neighbour rw - cgroup cgroup rw,cpu,cpuacct\n"
                               "42 36 0:34 / /set rw - cgroup cgroup rw,cpuset\n");
    put("neighbour/cpu.cfs_quota_us", "100000\n");
    put("neighbour/cpu.cfs_period_us", "100000\n");
    put("my cpu/job/cpu.cfs_quota_us", "-1\n");
    put("my cpu/job/cpu.cfs_period_us", "100000\n");
    assert_int_equal(tk_cgroup_cpus(root), UINT64_MAX);
    put("my cpu/cpu.cfs_quota_us", "600000\n");
    put("my cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(tk_cgroup_cpus(root), 6);
    put("my cpu/job/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(tk_cgroup_cpus(root), 2);
}

static void headroom_grows_with_the_machine(void **state)
{
    (void)state;
    static const size_t free_and_budget_mib[][2] = {{0, 0}, {20, 10}, {256, 224}, {8192, 7664}, {131072, 126976}};
    for (size_t i = 0; i < TK_COUNT(free_and_budget_mib); i++) {
        put("proc/meminfo", "MemFree: 1 kB\nMemAvailable: %zu kB\n", free_and_budget_mib[i][0] * 1024);
        assert_int_equal(tk_budget_default_bytes(), free_and_budget_mib[i][1] * TK_MIB);
    }
}

static void v2_page_cache_counts_as_free(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/pod/box\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("sys/fs/cgroup/pod/box/memory.max", "max\n");
    assert_int_equal(tk_cgroup_free_bytes(root), UINT64_MAX);

    put("sys/fs/cgroup/pod/box/memory.max", "1000\n");
    put("sys/fs/cgroup/pod/box/memory.current", "900\n");
    put("sys/fs/cgroup/pod/box/memory.stat",
        "anon 80\nfile 800\nshmem 100\ninactive_file 500\nactive_file 200\nslab_reclaimable 20\n");
    assert_int_equal(tk_cgroup_free_bytes(root), 820);
    put("sys/fs/cgroup/pod/box/memory.high", "700\n");
    assert_int_equal(tk_cgroup_free_bytes(root), 520);

    /* The parent has the higher limit, but its other children have used most of it. */
    put("sys/fs/cgroup/pod/memory.max", "5000\n");
    put("sys/fs/cgroup/pod/memory.current", "4900\n");
    assert_int_equal(tk_cgroup_free_bytes(root), 100);
    put("sys/fs/cgroup/pod/memory.current", "5001\n");
    assert_int_equal(tk_budget_default_bytes(), 0);
}

static void v1_limits_include_hidden_parents(void **state)
{
    (void)state;
    put("proc/self/cgroup", "4:memory:/docker/1\n0::/\n");
    put("proc/self/mountinfo", "40 36 0:36 /docker/1 /memory ro - cgroup cgroup rw,memory\n" V2_MOUNT);
    put("memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("memory/memory.usage_in_bytes", "%zu\n", 300 * TK_MIB);
    assert_int_equal(tk_cgroup_free_bytes(root), UINT64_MAX);
    put("memory/memory.stat",
        "active_file 1\nhierarchical_memory_limit %zu\ntotal_inactive_file %zu\ntotal_active_file %zu\n", 512 * TK_MIB,
        40 * TK_MIB, 4 * TK_MIB);
    assert_int_equal(tk_budget_default_bytes(), 224 * TK_MIB);
    put("memory/memory.limit_in_bytes", "%zu\n", 300 * TK_MIB);
    assert_int_equal(tk_cgroup_free_bytes(root), 44 * TK_MIB);
}

static void expect_resource_limit(int resource, const char *used_key)
{
    /* So high that it hinders nothing, not even a sanitizer's shadow memory. */
    const size_t limit_bytes = (size_t)1 << 60;
    struct rlimit old;
    assert_int_equal(getrlimit(resource, &old), 0);
    if (old.rlim_cur < limit_bytes) {
        print_message("skipped: the test itself runs under a memory limit\n");
        skip();
    }
    put("proc/self/status", "Name:\ttroika\n%s\t%zu kB\n", used_key, (limit_bytes - 256 * TK_MIB) / 1024);
    assert_int_equal(setrlimit(resource, &(struct rlimit){limit_bytes, old.rlim_max}), 0);
    const size_t budget = tk_budget_default_bytes();
    assert_int_equal(setrlimit(resource, &old), 0);
    assert_int_equal(budget, 224 * TK_MIB);
}

static void resource_limits_bound_the_budget(void **state)
{
    (void)state;
    expect_resource_limit(RLIMIT_AS, "VmSize:");
    expect_resource_limit(RLIMIT_DATA, "VmData:");
}

static void this_machine_gets_a_possible_answer(void **state)
{
    (void)state;
    unsetenv("HWLOC_FSROOT");
    unsetenv("TROIKA_SYSTEM_ROOT");
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    assert_in_range(tk_cores_choose(0).threads, 1, CPU_COUNT(&allowed));
    assert_in_range(tk_budget_default_bytes(), 1, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(little_cores_are_left_out, new_machine),
        cmocka_unit_test_setup(little_cores_are_spare_unless_threads_roam_or_a_quota_binds, new_machine),
        cmocka_unit_test_setup(compact_cores_stay_and_siblings_count_once, new_machine),
        cmocka_unit_test_setup(cores_without_capacities_are_equal, new_machine),
        cmocka_unit_test_setup(a_mask_that_hwloc_does_not_know_is_trusted, new_machine),
        cmocka_unit_test_setup(the_tightest_v2_quota_holds, new_machine),
        cmocka_unit_test_setup(a_v1_container_sees_its_group_at_the_mount, new_machine),
        cmocka_unit_test_setup(headroom_grows_with_the_machine, new_machine),
        cmocka_unit_test_setup(v2_page_cache_counts_as_free, new_machine),
        cmocka_unit_test_setup(v1_limits_include_hidden_parents, new_machine),
        cmocka_unit_test_setup(resource_limits_bound_the_budget, new_machine),
        cmocka_unit_test(this_machine_gets_a_possible_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
