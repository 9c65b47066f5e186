/* Who may use the server. Any web page can make a browser send requests to loopback: the Origin check stops those from
 * another site, and the Host check those from a site that has pointed its own name at this machine. */
#ifndef TK_ACCESS_H
#define TK_ACCESS_H

#include <stdbool.h>

#include "engine/cache/prefix_set.h"
#include "server/http/secret.h"

/* The lists are comma-separated, or NULL. In `hosts` and `origins`, "*" allows all. */
typedef struct {
    const char *keys, *hosts, *origins;
    bool loopback;    /* the server listens there */
    tk_secret secret; /* needed only with keys */
} tk_access;

/* Each takes the values of headers, NULL where one is absent. */
bool tk_access_allows_host(const tk_access *access, const char *host, const char *origin, bool is_from_browser);
bool tk_access_allows_origin(const tk_access *access, const char *origin, const char *host);

/* Also gives the request's cache salt: a hash of its key and the secret, or zero on a server without keys. */
bool tk_access_allows_key(const tk_access *access, const char *authorization, const char *api_key, tk_prefix_id *salt);

/* Whether a list like those above, which may be NULL, has that value or "*". */
bool tk_access_lists(const char *list, const char *value);

#endif
