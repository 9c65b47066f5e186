#include "plan/policy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool names_device(const char *name)
{
    for (int kind = 0; kind < TK_KIND_COUNT; kind++)
        if (strncasecmp(name, tk_device_kind_name((tk_device_kind)kind), 3) == 0) return !name[3] || name[3] == ':';
    return false;
}

static bool parse_rows(const char *text, int *rows)
{
    const size_t digits = strspn(text, "0123456789");
    *rows = digits && digits < 10 && !text[digits] ? (int)strtol(text, NULL, 10) : 0;
    return *rows > 0;
}

tk_status tk_policy_parse(const char *text, tk_policy *out, tk_error *err)
{
    *out = (tk_policy){0};
    if (!text || strcasecmp(text, "auto") == 0) return TK_OK;
    if (strcasecmp(text, "split") == 0) out->kind = TK_POLICY_SPLIT;
    if (strcasecmp(text, "overlap") == 0) out->kind = TK_POLICY_OVERLAP;
    if (strcasecmp(text, "npu-first") == 0) *out = (tk_policy){TK_POLICY_NPU_FIRST, "npu", 0};
    int rows;
    if (strncasecmp(text, "gate:", 5) == 0 && parse_rows(text + 5, &rows))
        *out = (tk_policy){TK_POLICY_GATE, "npu", rows};
    if (strncasecmp(text, "only:", 5) == 0 && names_device(text + 5) && strlen(text + 5) < sizeof out->device) {
        out->kind = TK_POLICY_ONLY;
        snprintf(out->device, sizeof out->device, "%s", text + 5);
    }
    if (out->kind != TK_POLICY_AUTO) return TK_OK;
    return tk_fail(err, TK_INVALID,
                   "--policy \"%s\": want auto, only:cpu, only:gpu, only:npu, gate:ROWS, npu-first, split or overlap",
                   text);
}

int tk_find_device(const tk_profile *profile, unsigned among, const char *name)
{
    int of_kind = -1;
    for (int d = profile->n_devices - 1; d >= 0; d--) {
        if (!(among >> d & 1)) continue;
        if (strcasecmp(name, profile->devices[d].name) == 0) return d;
        if (strcasecmp(name, tk_device_kind_name(profile->devices[d].kind)) == 0) of_kind = d;
    }
    return of_kind;
}
