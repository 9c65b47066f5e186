#include "base/system/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/system/system_file.h"
#include "base/util.h"

#define UNLIMITED UINT64_MAX
#define V1_UNLIMITED_BYTES ((uint64_t)1 << 62) /* version 1 writes no limit as nearly 2^63 */

/* What the group in `folder` allows by itself. */
typedef uint64_t (*group_limit)(const char *folder, tk_buffer *scratch);

typedef struct {
    const char *name;
    group_limit v1, v2;
} controller;

typedef struct {
    char *group; /* the part of the hierarchy that is mounted */
    char *folder, *type, *options;
} mount;

static uint64_t field_or(const char *text, const char *key, uint64_t fallback)
{
    tk_system_field(text, key, &fallback);
    return fallback;
}

static uint64_t whole_cpus(uint64_t quota_us, uint64_t period_us)
{
    return quota_us == UNLIMITED || period_us == 0 ? UNLIMITED : TK_MAX(quota_us / period_us, 1);
}

static uint64_t cpus_v1(const char *folder, tk_buffer *scratch)
{
    const uint64_t quota_us = field_or(tk_system_read(folder, "cpu.cfs_quota_us", scratch), "", UNLIMITED);
    return whole_cpus(quota_us, field_or(tk_system_read(folder, "cpu.cfs_period_us", scratch), "", 0));
}

static uint64_t cpus_v2(const char *folder, tk_buffer *scratch)
{
    const char *text = tk_system_read(folder, "cpu.max", scratch);
    return whole_cpus(field_or(text, "", UNLIMITED), field_or(text + strcspn(text, " "), "", 0));
}

static uint64_t bytes_left(uint64_t limit, uint64_t used, uint64_t reclaimable)
{
    used -= TK_MIN(used, reclaimable);
    return limit - TK_MIN(limit, used);
}

static uint64_t free_bytes_v1(const char *folder, tk_buffer *scratch)
{
    const uint64_t own = field_or(tk_system_read(folder, "memory.limit_in_bytes", scratch), "", UNLIMITED);
    const uint64_t used = field_or(tk_system_read(folder, "memory.usage_in_bytes", scratch), "", 0);
    const char *stat = tk_system_read(folder, "memory.stat", scratch);
    /* This one also covers the groups above that a container cannot see. */
    const uint64_t inherited = field_or(stat, "hierarchical_memory_limit", UNLIMITED), limit = TK_MIN(own, inherited);
    if (limit >= V1_UNLIMITED_BYTES) return UNLIMITED;
    return bytes_left(limit, used, field_or(stat, "total_active_file", 0) + field_or(stat, "total_inactive_file", 0));
}

static uint64_t free_bytes_v2(const char *folder, tk_buffer *scratch)
{
    /* Past memory.high a process is not killed, but throttled until it is of no use. */
    const uint64_t max = field_or(tk_system_read(folder, "memory.max", scratch), "", UNLIMITED);
    const uint64_t high = field_or(tk_system_read(folder, "memory.high", scratch), "", UNLIMITED);
    if (TK_MIN(max, high) == UNLIMITED) return UNLIMITED;
    const uint64_t used = field_or(tk_system_read(folder, "memory.current", scratch), "", 0);
    /* Not "file", which includes tmpfs and shared memory. */
    const char *stat = tk_system_read(folder, "memory.stat", scratch);
    const uint64_t cache = field_or(stat, "active_file", 0) + field_or(stat, "inactive_file", 0);
    return bytes_left(TK_MIN(max, high), used, cache + field_or(stat, "slab_reclaimable", 0));
}

static bool list_has(const char *list, const char *word)
{
    for (;; list++) {
        const size_t size = strcspn(list, ",");
        if (size == strlen(word) && strncmp(list, word, size) == 0) return true;
        list += size;
        if (!*list) return false;
    }
}

/* The kernel writes a space or a backslash in a mount's paths as \ooo. */
static void unescape(char *path)
{
    const char *in = path;
    for (; *in; path++) {
        const bool escaped = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;
        *path = escaped ? (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0')) : in[0];
        in += escaped ? 4 : 1;
    }
    *path = '\0';
}

/* A line of mountinfo: ID PARENT DEVICE GROUP FOLDER FLAGS... - TYPE SOURCE OPTIONS */
static bool parse_mount(char *line, mount *out)
{
    for (int i = 0; i < 3; i++) strsep(&line, " ");
    out->group = strsep(&line, " ");
    out->folder = strsep(&line, " ");
    line = line ? strstr(line, " - ") : NULL;
    if (!line) return false;
    line += strlen(" - ");
    out->type = strsep(&line, " ");
    strsep(&line, " ");
    out->options = line;
    unescape(out->group);
    unescape(out->folder);
    return out->options != NULL;
}

/* The path of `group` from `ancestor`: empty, or starting with a slash. NULL if it is elsewhere. */
static const char *path_below(const char *ancestor, const char *group)
{
    const size_t size = strcmp(ancestor, "/") == 0 ? 0 : strlen(ancestor);
    if (strncmp(group, ancestor, size) != 0 || (group[size] && group[size] != '/')) return NULL;
    if (strncmp(group + size, "/..", 3) == 0) return NULL; /* outside this cgroup namespace */
    return strcmp(group + size, "/") == 0 ? "" : group + size;
}

static uint64_t least_up_to_mount(const char *root, const mount *place, const char *group, group_limit limit)
{
    char folder[PATH_MAX];
    const char *below = group ? path_below(place->group, group) : NULL;
    if (!below || snprintf(folder, sizeof folder, "%s%s%s", root, place->folder, below) >= (int)sizeof folder)
        return UNLIMITED;
    char *const top_end = folder + strlen(folder) - strlen(below);
    tk_buffer scratch = {0};
    uint64_t least = UNLIMITED;
    for (;;) {
        const uint64_t allowed = limit(folder, &scratch);
        least = TK_MIN(least, allowed);
        char *slash = strrchr(top_end, '/');
        if (!slash) break;
        *slash = '\0';
    }
    tk_buffer_free(&scratch);
    return least;
}

static uint64_t least_allowed(const char *root, const controller *wanted)
{
    tk_buffer groups = {0}, mounts = {0};
    const char *group_v1 = NULL, *group_v2 = NULL;
    char *line, *rest = tk_system_read(root, "proc/self/cgroup", &groups);
    while ((line = strsep(&rest, "\n"))) { /* ID:CONTROLLERS:GROUP */
        strsep(&line, ":");
        const char *names = strsep(&line, ":");
        if (line && !*names) group_v2 = line;
        if (line && list_has(names, wanted->name)) group_v1 = line;
    }

    uint64_t least = UNLIMITED;
    rest = tk_system_read(root, "proc/self/mountinfo", &mounts);
    while ((line = strsep(&rest, "\n"))) {
        mount place;
        uint64_t allowed = UNLIMITED;
        if (!parse_mount(line, &place)) continue;
        if (strcmp(place.type, "cgroup2") == 0) allowed = least_up_to_mount(root, &place, group_v2, wanted->v2);
        if (strcmp(place.type, "cgroup") == 0 && list_has(place.options, wanted->name))
            allowed = least_up_to_mount(root, &place, group_v1, wanted->v1);
        least = TK_MIN(least, allowed);
    }
    tk_buffer_free(&groups);
    tk_buffer_free(&mounts);
    return least;
}

uint64_t tk_cgroup_cpus(const char *root)
{
    return least_allowed(root, &(controller){"cpu", cpus_v1, cpus_v2});
}

uint64_t tk_cgroup_free_bytes(const char *root)
{
    return least_allowed(root, &(controller){"memory", free_bytes_v1, free_bytes_v2});
}
