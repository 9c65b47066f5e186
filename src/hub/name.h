/* Telling hub names from paths, and taking them apart. */
#ifndef TK_HUB_NAME_H
#define TK_HUB_NAME_H

#include <stdbool.h>

#include "base/error.h"

#define TK_HUB_NAME_BYTES 96 /* the hub's own limit for a repository's name */

typedef struct {
    char owner[TK_HUB_NAME_BYTES + 1], repo[TK_HUB_NAME_BYTES + 1];
    char id[2 * TK_HUB_NAME_BYTES + 2]; /* owner/repo */
    char quant[512];                    /* a quant or a file's name; empty for the default */
} tk_hub_name;

/* `text` is not an existing path. TK_NOT_FOUND if it reads as a mistyped one. */
tk_status tk_hub_name_parse(const char *text, tk_hub_name *name, tk_error *err);

bool tk_hub_names_a_file(const char *text); /* it ends as the files of models do */

#endif
