/* What crosses between versions: statuses, flags, and structs that grow. */
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "library/internal.h"

enum { MOST_STRUCT_BYTES = 4096 }; /* a larger `size` was never set */

const bool tk_is_library = true; /* for base/system/topology.c */

const char *troika_version(void)
{
    return TK_VERSION;
}

/* No default, so that a new internal status does not compile until it has a public one. */
static troika_status public_status(tk_status status)
{
    switch (status) {
    case TK_OK: return TROIKA_OK;
    case TK_INVALID: return TROIKA_INVALID;
    case TK_UNSUPPORTED: return TROIKA_UNSUPPORTED;
    case TK_LIMIT: return TROIKA_LIMIT;
    case TK_CONTEXT_FULL: return TROIKA_CONTEXT_FULL;
    case TK_NOT_FOUND: return TROIKA_NOT_FOUND;
    case TK_IO: return TROIKA_IO;
    case TK_NO_MEMORY: return TROIKA_NO_MEMORY;
    case TK_CANCELLED: return TROIKA_CANCELLED;
    case TK_BUSY: return TROIKA_BUSY;
    }
    return TROIKA_INVALID;
}

/* The messages are shared with the program, and name its flags. A caller of the library sets fields. */
static void name_fields(const char *message, char *out, size_t capacity)
{
    static const struct {
        const char *flag, *field;
    } names[] = {{"--memory", "memory_bytes"}, {"--quant", "quant"},   {"--cache-type", "cache_type"},
                 {"--devices", "devices"},     {"--policy", "policy"}, {"--micro-batch", "micro-batch"}};
    size_t size = 0;
    for (const char *at = message; *at && size + 1 < capacity;) {
        size_t i = at == message || at[-1] == ' ' ? 0 : TK_COUNT(names);
        while (i < TK_COUNT(names) && strncmp(at, names[i].flag, strlen(names[i].flag)) != 0) i++;
        if (i < TK_COUNT(names)) {
            size += (size_t)snprintf(out + size, capacity - size, "%s", names[i].field);
            at += strlen(names[i].flag);
        } else {
            out[size++] = *at++;
        }
    }
    out[TK_MIN(size, capacity - 1)] = '\0';
}

troika_status tk_library_outcome(tk_status status, const tk_error *err, troika_error *error)
{
    if (status != TK_OK && error) name_fields(err->message, error->message, sizeof error->message);
    return public_status(status);
}

tk_status tk_library_struct_size(tk_library_struct kind, const void *theirs, size_t *size_bytes, tk_error *err)
{
    memcpy(size_bytes, theirs, sizeof *size_bytes);
    if (*size_bytes >= kind.first_bytes && *size_bytes <= MOST_STRUCT_BYTES) return TK_OK;
    return tk_fail(err, TK_INVALID, "a %s has the size %zu: start from its _INIT macro", kind.name, *size_bytes);
}

tk_status tk_library_take_options(tk_library_struct kind, const void *theirs, void *ours, tk_error *err)
{
    if (!theirs) return TK_OK;
    size_t size_bytes;
    TK_TRY(tk_library_struct_size(kind, theirs, &size_bytes, err));
    for (size_t i = kind.size_bytes; i < size_bytes; i++)
        if (((const char *)theirs)[i])
            return tk_fail(err, TK_UNSUPPORTED, "a %s sets a field that libtroika " TK_VERSION " lacks", kind.name);
    memcpy(ours, theirs, TK_MIN(size_bytes, kind.size_bytes));
    return TK_OK;
}

tk_status tk_library_check_flags(uint32_t flags, uint32_t known, tk_error *err)
{
    if (!(flags & ~known)) return TK_OK;
    return tk_fail(err, TK_UNSUPPORTED, "libtroika " TK_VERSION " lacks the flags %#x", flags & ~known);
}
