#include "base/system/system_file.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/util.h"

#define MAX_FILE_BYTES (16 * TK_MIB) /* the list of mounts on a host of many containers is the largest */

char *tk_system_read(const char *folder, const char *name, tk_buffer *buffer)
{
    static char nothing[1];
    char path[PATH_MAX];
    tk_error ignored;
    tk_buffer_truncate(buffer, 0);
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return nothing;
    return tk_file_read(path, MAX_FILE_BYTES, buffer, &ignored) == TK_OK ? buffer->data : nothing;
}

bool tk_system_field(const char *text, const char *key, uint64_t *out)
{
    const size_t key_bytes = strlen(key);
    while (key_bytes && (strncmp(text, key, key_bytes) != 0 || !strspn(text + key_bytes, " \t"))) {
        text = strchr(text, '\n');
        if (!text) return false;
        text++;
    }
    text += key_bytes + strspn(text + key_bytes, " \t");
    if (*text < '0' || *text > '9') return false;
    *out = strtoull(text, NULL, 10);
    return true;
}

bool tk_system_number(const char *folder, const char *name, uint64_t *out)
{
    tk_buffer buffer = {0};
    const bool found = tk_system_field(tk_system_read(folder, name, &buffer), "", out);
    tk_buffer_free(&buffer);
    return found;
}
