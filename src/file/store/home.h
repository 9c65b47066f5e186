/* Where troika keeps what it stores. The caller frees each result. */
#ifndef TK_HOME_H
#define TK_HOME_H

#include "base/error.h"

/* The variable's value; NULL if it is unset or empty. */
const char *tk_environment(const char *name);

/* `name` inside $XDG_CACHE_HOME, or inside ~/.cache. TK_NOT_FOUND if the user has no home folder. */
tk_status tk_home_cache_path(const char *name, char **path, tk_error *err);

/* `name` inside $TROIKA_HOME, or inside `troika` in the cache folder. Creates nothing. */
tk_status tk_home_path(const char *name, char **path, tk_error *err);

#endif
