#include "runtime/device_list.h"

#include <ctype.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

static bool parse_core(const char **text, int *core)
{
    const size_t digits = strspn(*text, "0123456789");
    *core = digits && digits < 6 ? (int)strtol(*text, NULL, 10) : CPU_SETSIZE;
    *text += digits;
    return *core < CPU_SETSIZE;
}

static bool parse_device(const char *word, size_t size, tk_listed_device *device)
{
    *device = (tk_listed_device){.kind = TK_KIND_COUNT, .first_core = -1, .last_core = -1};
    if (size >= sizeof device->name) return false;
    for (size_t i = 0; i < size; i++) device->name[i] = (char)tolower((unsigned char)word[i]);
    for (int kind = 0; kind < TK_KIND_COUNT; kind++)
        if (strncmp(device->name, tk_device_kind_name((tk_device_kind)kind), 3) == 0)
            device->kind = (tk_device_kind)kind;
    if (device->kind == TK_KIND_COUNT || size == 3) return device->kind != TK_KIND_COUNT;

    const char *cores = device->name + 4;
    if (device->kind != TK_KIND_CPU || device->name[3] != ':' || !parse_core(&cores, &device->first_core)) return false;
    device->last_core = device->first_core;
    if (*cores == '-') {
        cores++;
        if (!parse_core(&cores, &device->last_core)) return false;
    }
    return !*cores && device->last_core >= device->first_core;
}

static bool overlap(const tk_listed_device *a, const tk_listed_device *b)
{
    if (a->kind != b->kind) return false;
    return a->first_core < 0 || b->first_core < 0 || (a->first_core <= b->last_core && b->first_core <= a->last_core);
}

tk_status tk_device_list_parse(const char *text, tk_device_list *out, tk_error *err)
{
    out->count = 0;
    for (const char *word = text; word; word = *word ? word + 1 : NULL) {
        if (out->count == TK_MAX_DEVICES)
            return tk_fail(err, TK_INVALID, "--devices \"%s\": want at most %d", text, TK_MAX_DEVICES);
        word += strspn(word, " ");
        const size_t size = strcspn(word, ", ");
        tk_listed_device *device = &out->devices[out->count++];
        const bool is_device = parse_device(word, size, device);
        word += size + strspn(word + size, " ");
        if (!is_device || (*word && *word != ','))
            return tk_fail(err, TK_INVALID,
                           "--devices \"%s\": want a comma list of cpu, gpu, npu, or groups of cores such as cpu:0-3",
                           text);
        for (const tk_listed_device *other = out->devices; other < device; other++)
            if (overlap(other, device))
                return tk_fail(err, TK_INVALID, "--devices \"%s\": %s and %s overlap", text, other->name, device->name);
    }
    return TK_OK;
}
