/* Profiles as JSON (docs/reference/profiles.md): built in, or in a file. */
#ifndef TK_PROFILE_FILE_H
#define TK_PROFILE_FILE_H

#include <jansson.h>

#include "file/store/file.h"
#include "plan/cost/profile.h"

#define TK_PROFILE_FORMAT(fingerprint) (&(tk_store_format){"profile", 2, fingerprint})

/* `chip` is a built-in profile's name, or a path. */
tk_status tk_profile_find(const char *chip, tk_profile *out, tk_error *err);

/* Checks every field. The message names the one at fault. */
tk_status tk_profile_from_json(const json_t *document, tk_profile *out, tk_error *err);
json_t *tk_profile_to_json(const tk_profile *profile); /* NULL without memory */

#endif
