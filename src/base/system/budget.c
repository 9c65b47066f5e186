#include "base/system/budget.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/system/cgroup.h"
#include "base/system/system_file.h"
#include "base/util.h"

/* Headroom is a fixed part for what no budget counts (code, stacks, a prompt), and a share for page tables and other
 * programs: 32 MiB of 256 MiB, about 0.5 GiB of 8 GiB, and 4 GiB from 64 GiB up. */
#define FIXED_HEADROOM_BYTES (16 * TK_MIB)
#define MAX_HEADROOM_BYTES (4096 * TK_MIB)
enum { HEADROOM_DIVISOR = 16 };

static uint64_t system_free_bytes(const char *meminfo)
{
    uint64_t kib;
    if (tk_system_field(meminfo, "MemAvailable:", &kib)) return kib * 1024;
    return (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static const char *system_root(void)
{
    const char *root = getenv("TROIKA_SYSTEM_ROOT");
    return root ? root : "";
}

static uint64_t left_under_limit(int resource, const char *used_key)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return UINT64_MAX;
    uint64_t used_kib = 0;
    tk_buffer text = {0};
    tk_system_field(tk_system_read(system_root(), "proc/self/status", &text), used_key, &used_kib);
    const bool is_exhausted = text.failed;
    tk_buffer_free(&text);
    if (is_exhausted) return 0;
    return limit.rlim_cur - TK_MIN(limit.rlim_cur, used_kib * 1024);
}

size_t tk_address_space_left_bytes(void)
{
    const uint64_t in_all = left_under_limit(RLIMIT_AS, "VmSize:"), in_data = left_under_limit(RLIMIT_DATA, "VmData:");
    return TK_MIN(in_all, in_data);
}

size_t tk_memory_free_bytes(void)
{
    tk_buffer text = {0};
    const uint64_t in_system = system_free_bytes(tk_system_read(system_root(), "proc/meminfo", &text));
    const uint64_t in_cgroup = tk_cgroup_free_bytes(system_root());
    tk_buffer_free(&text);
    const uint64_t in_process = tk_address_space_left_bytes();
    return TK_MIN(TK_MIN(in_system, in_cgroup), in_process);
}

size_t tk_memory_headroom(size_t free_bytes)
{
    return TK_MIN(FIXED_HEADROOM_BYTES + free_bytes / HEADROOM_DIVISOR, MAX_HEADROOM_BYTES);
}

size_t tk_budget_default_bytes(void)
{
    const size_t free_bytes = tk_memory_free_bytes();
    return free_bytes - TK_MIN(tk_memory_headroom(free_bytes), free_bytes / 2);
}
