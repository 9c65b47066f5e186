#include "base/system/topology.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <hwloc.h>

#include "base/system/cgroup.h"
#include "base/util.h"

/* A core is slow below this share of the best one's capacity. A Cortex-A55 beside an A76 would hold up every step. It
 * has about 40%, or 52% where the kernel does not scale the device tree's figure by the clock. Intel's E cores and
 * AMD's compact ones have 60% or more, and earn their place. */
enum { SLOW_BELOW_PERCENT = 56 };

typedef struct {
    int cores, fast_cores; /* physical ones with a CPU in the mask */
    cpu_set_t fast_cpus;
} census;

/* hwloc loads every installed plugin (OpenCL, X11, libxml2), which takes several times as long as reading the CPUs,
 * and only the environment can stop it. That is safe to change only before there are threads, and
 * libtroika, which alone defines this symbol, leaves its host's environment as it is. */
extern const bool tk_is_library __attribute__((weak));

__attribute__((constructor)) static void disable_hwloc_plugins(void)
{
    if (!&tk_is_library) setenv("HWLOC_PLUGINS_PATH", "", 0);
}

static hwloc_topology_t load_cores(void)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0) return NULL;
    /* The x86 back end moves the thread to each CPU in turn, to learn nothing that we need. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED); /* the mask already says so */
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_load(topology) == 0) return topology;
    hwloc_topology_destroy(topology);
    return NULL;
}

/* The scheduler's figure for the speed of a CPU, or 0 if there is none. */
static long capacity_of(hwloc_topology_t topology, hwloc_obj_t cpu)
{
    struct hwloc_info_s *infos;
    unsigned count;
    const int kind = hwloc_cpukinds_get_by_cpuset(topology, cpu->cpuset, 0);
    if (kind < 0 || hwloc_cpukinds_get_info(topology, (unsigned)kind, NULL, NULL, &count, &infos, 0) != 0) return 0;
    for (unsigned i = 0; i < count; i++)
        if (strcmp(infos[i].name, "LinuxCapacity") == 0) return strtol(infos[i].value, NULL, 10);
    return 0;
}

static hwloc_obj_t next_allowed(hwloc_topology_t topology, const cpu_set_t *allowed, hwloc_obj_t cpu)
{
    do cpu = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, cpu);
    while (cpu && !CPU_ISSET(cpu->os_index, allowed));
    return cpu;
}

static census count_cores(hwloc_topology_t topology, const cpu_set_t *allowed)
{
    long best = 0;
    for (hwloc_obj_t cpu = NULL; (cpu = next_allowed(topology, allowed, cpu));) {
        const long capacity = capacity_of(topology, cpu);
        best = TK_MAX(best, capacity);
    }
    census found = {0};
    hwloc_obj_t last_core = NULL; /* the CPUs of a core come together in hwloc's order */
    for (hwloc_obj_t cpu = NULL; (cpu = next_allowed(topology, allowed, cpu));) {
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, cpu);
        const long capacity = capacity_of(topology, cpu);
        const bool is_fast = capacity == 0 || capacity * 100 >= best * SLOW_BELOW_PERCENT;
        if (is_fast) CPU_SET(cpu->os_index, &found.fast_cpus);
        if (core && core == last_core) continue;
        last_core = core;
        found.cores++;
        found.fast_cores += is_fast;
    }
    return found;
}

static census take_census(const cpu_set_t *allowed)
{
    hwloc_topology_t topology = load_cores();
    const census found = topology ? count_cores(topology, allowed) : (census){0};
    if (topology) hwloc_topology_destroy(topology);
    return found.cores ? found : (census){CPU_COUNT(allowed), CPU_COUNT(allowed), *allowed};
}

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

tk_cores tk_cores_choose_under(const char *root, const cpu_set_t *allowed, int threads)
{
    const census found = take_census(allowed);
    const bool has_slow = found.fast_cores < found.cores;
    const uint64_t quota = tk_cgroup_cpus(root);
    tk_cores cores = {.threads = found.fast_cores};
    if (threads > 0) {
        cores.threads = threads;
        snprintf(cores.reason, sizeof cores.reason, "as asked");
    } else if (quota < (uint64_t)found.fast_cores) {
        cores.threads = (int)quota;
        snprintf(cores.reason, sizeof cores.reason, "a CPU quota of %d on %d cores", cores.threads, found.cores);
    } else if (has_slow) {
        snprintf(cores.reason, sizeof cores.reason, "%d big core%s of %d", found.fast_cores, plural(found.fast_cores),
                 found.cores);
    } else {
        snprintf(cores.reason, sizeof cores.reason, "%d physical core%s", found.cores, plural(found.cores));
    }
    cores.confined = has_slow && cores.threads <= CPU_COUNT(&found.fast_cpus);
    cores.cpus = cores.confined ? found.fast_cpus : *allowed;
    if (cores.confined && quota >= (uint64_t)found.cores) CPU_XOR(&cores.slow_cpus, allowed, &found.fast_cpus);
    return cores;
}

tk_cores tk_cores_choose(int threads)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) { /* more CPUs than a set holds, or a sandbox */
        const long online = sysconf(_SC_NPROCESSORS_ONLN);
        CPU_ZERO(&allowed);
        for (long cpu = 0; cpu < TK_MIN(TK_MAX(online, 1), CPU_SETSIZE); cpu++) CPU_SET(cpu, &allowed);
    }
    return tk_cores_choose_under("", &allowed, threads);
}
