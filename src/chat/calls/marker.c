#include "chat/calls/marker.h"

#include <string.h>

#include "base/util.h"

static tk_verdict starts_with_name(const char *rest, const json_t *tools, const char *text, size_t size)
{
    tk_verdict best = TK_NO;
    const char *name;
    size_t name_bytes;
    json_t *unused;
    json_object_keylen_foreach ((json_t *)tools, name, name_bytes, unused) {
        if (memcmp(text, name, TK_MIN(size, name_bytes)) != 0) continue;
        const tk_verdict verdict =
            size < name_bytes ? TK_NOT_YET : tk_marker_starts(rest, NULL, text + name_bytes, size - name_bytes);
        best = TK_MAX(best, verdict);
    }
    return best;
}

tk_verdict tk_marker_starts(const char *marker, const json_t *tools, const char *text, size_t size_bytes)
{
    if (!marker) return TK_NO;
    for (size_t at = 0; *marker; marker++) {
        if (*marker == *TK_NAME) return starts_with_name(marker + 1, tools, text + at, size_bytes - at);
        if (*marker == *TK_GAP)
            at += strspn(text + at, TK_SPACES);
        else if (at == size_bytes)
            return TK_NOT_YET;
        else if (text[at++] != *marker)
            return TK_NO;
    }
    return TK_YES;
}
