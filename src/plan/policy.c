#include "plan/policy.h"

#include <stdbool.h>
#include <string.h>
#include <strings.h>

const char *tk_device_kind_name(tk_device_kind kind)
{
    static const char *const names[TK_KIND_COUNT] = {"cpu", "gpu", "npu"};
    return names[kind];
}

/* The kind's bit, or 0. */
static unsigned kind_named(const char *word, size_t size)
{
    for (int kind = 0; kind < TK_KIND_COUNT; kind++) {
        const char *name = tk_device_kind_name((tk_device_kind)kind);
        if (size == strlen(name) && strncasecmp(word, name, size) == 0) return 1U << kind;
    }
    return 0;
}

static tk_status parse_devices(const char *list, unsigned *kinds, tk_error *err)
{
    for (const char *word = list;; word++) {
        word += strspn(word, " ");
        const size_t size = strcspn(word, ", ");
        const unsigned kind = kind_named(word, size);
        word += size + strspn(word + size, " ");
        if (!kind || (*word && *word != ','))
            return tk_fail(err, TK_INVALID, "--devices \"%s\": want a comma list of cpu, gpu and npu", list);
        *kinds |= kind;
        if (!*word) return TK_OK;
    }
}

static bool is_gate(const char *policy)
{
    if (strncasecmp(policy, "gate:", 5) != 0) return false;
    const char *rows = policy + 5 + strspn(policy + 5, "0");
    return *rows && !rows[strspn(rows, "0123456789")];
}

tk_status tk_policy_required_kinds(const char *devices, const char *policy, unsigned *kinds, tk_error *err)
{
    *kinds = 0;
    if (devices) TK_TRY(parse_devices(devices, kinds, err));
    if (!policy || !strcasecmp(policy, "auto") || !strcasecmp(policy, "split") || !strcasecmp(policy, "overlap"))
        return TK_OK;

    unsigned needed = 0;
    if (strncasecmp(policy, "only:", 5) == 0) needed = kind_named(policy + 5, strlen(policy + 5));
    if (is_gate(policy) || !strcasecmp(policy, "npu-first")) needed = 1U << TK_KIND_NPU;
    if (!needed)
        return tk_fail(
            err, TK_INVALID,
            "--policy \"%s\": want auto, only:cpu, only:gpu, only:npu, gate:ROWS, npu-first, split or overlap", policy);
    if (devices && !(*kinds & needed))
        return tk_fail(err, TK_INVALID, "--policy %s needs a device that --devices %s leaves out", policy, devices);
    *kinds |= needed;
    return TK_OK;
}
