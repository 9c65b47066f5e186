/* The settings that environment variables give. */
#include <stdlib.h>

#include "device/rknn/internal.h"
#include "file/store/home.h"

/* Leaves *out alone if the variable is not set. */
static tk_status read_setting(const char *name, double least, double most, double *out, tk_error *err)
{
    const char *text = tk_environment(name);
    if (!text) return TK_OK;
    char *end;
    *out = strtod(text, &end);
    if (!*end && *out >= least && *out <= most) return TK_OK;
    return tk_fail(err, TK_INVALID, "%s is \"%s\": want a number from %.0f to %.0f", name, text, least, most);
}

tk_status tk_rknn_settings_read(tk_rknn_settings *out, tk_error *err)
{
    /* A domain has 4 GiB of addresses, some of which the library takes for itself. */
    double rotates = 1, copies = 0, domain_mib = 3072, cache_mib = 16384;
    TK_TRY(read_setting("TROIKA_RKNN_ROTATE", 0, 1, &rotates, err));
    TK_TRY(read_setting("TROIKA_RKNN_COPY", 0, 1, &copies, err));
    TK_TRY(read_setting("TROIKA_RKNN_DOMAIN_MIB", 0, 4095, &domain_mib, err));
    TK_TRY(read_setting("TROIKA_RKNN_CACHE_MIB", 0, 1 << 30, &cache_mib, err));
    *out = (tk_rknn_settings){
        rotates > 0, {.copies = copies > 0}, (size_t)(domain_mib * TK_MIB), (size_t)(cache_mib * TK_MIB)};
    return TK_OK;
}
