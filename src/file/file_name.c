#include "file/file_name.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/util.h"

static const char part_pattern[] = "-#####-of-#####";

bool tk_name_ends_with(const char *name, const char *suffix)
{
    const size_t name_bytes = strlen(name), suffix_bytes = strlen(suffix);
    return name_bytes >= suffix_bytes && strcasecmp(name + name_bytes - suffix_bytes, suffix) == 0;
}

bool tk_name_stays_inside(const char *name)
{
    for (;; name++) {
        const size_t size = strcspn(name, "/");
        if (size == 0 || (size == 2 && strncmp(name, "..", 2) == 0)) return false;
        name += size;
        if (!*name) return true;
    }
}

bool tk_name_is_part(const char *name, const char *extension, tk_part_name *out)
{
    const size_t tail_bytes = strlen(part_pattern) + strlen(extension);
    if (strlen(name) < tail_bytes || !tk_name_ends_with(name, extension)) return false;
    out->stem_bytes = strlen(name) - tail_bytes;
    const char *tail = name + out->stem_bytes;
    for (size_t i = 0; part_pattern[i]; i++)
        if (part_pattern[i] == '#' ? tail[i] < '0' || tail[i] > '9' : tail[i] != part_pattern[i]) return false;
    out->number = (int)strtol(tail + strlen("-"), NULL, 10);
    out->count = (int)strtol(tail + strlen("-#####-of-"), NULL, 10);
    return out->number >= 1 && out->number <= out->count;
}

char *tk_name_of_part(const char *name, const tk_part_name *part, int number)
{
    return tk_format("%.*s-%05d%s", (int)part->stem_bytes, name, number, name + part->stem_bytes + strlen("-#####"));
}

bool tk_name_is_side_gguf(const char *path)
{
    /* Only at the start, since a whole model that includes such layers may say so later in its name. */
    static const char *const drafts[] = {"mtp-", "dflash-", "eagle3-", "dspark-"};
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    for (size_t i = 0; i < TK_COUNT(drafts); i++)
        if (!strncmp(name, drafts[i], strlen(drafts[i]))) return true;
    return strcasestr(path, "mmproj") != NULL;
}

int tk_name_head_likeness(const char *name, const char *model_name)
{
    if (!strncmp(name, "mtp-", strlen("mtp-")))
        name += strlen("mtp-");
    else if (!strcasestr(name, "assistant"))
        return -1;
    int count = 0;
    while (name[count] && !strncasecmp(name + count, model_name + count, 1)) count++;
    return count;
}
