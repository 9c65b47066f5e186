#include "server/http/access.h"

#include <string.h>
#include <strings.h>

#include <nettle/hmac.h>

#include "base/util.h"
#include "server/http/socket.h"

enum { MAX_NAME_BYTES = 256 };

/* Moves `*list` to its next item and returns that item's size; 0 at the end. */
static size_t next_item(const char **list)
{
    if (!*list) return 0;
    *list += strspn(*list, ", ");
    size_t size = strcspn(*list, ",");
    while (size > 0 && (*list)[size - 1] == ' ') size--;
    return size;
}

bool tk_access_lists(const char *list, const char *value)
{
    for (size_t size; (size = next_item(&list)) > 0; list += size) {
        const size_t compared = size - (list[size - 1] == '/'); /* an origin as the address bar shows it */
        if (size == 1 && *list == '*') return true;
        if (strlen(value) == compared && !strncasecmp(list, value, compared)) return true;
    }
    return false;
}

/* "name:port" or "[address]:port" less the brackets and the port. False if it has another form. */
static bool host_name(const char *authority, char name[MAX_NAME_BYTES])
{
    const bool bracketed = *authority == '[';
    const char *start = authority + bracketed;
    const size_t size = strspn(start, bracketed ? "0123456789abcdefABCDEF:."
                                                : "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_");
    const char *rest = start + size;
    if (size == 0 || size >= MAX_NAME_BYTES || (bracketed && *rest++ != ']')) return false;
    if (*rest == ':') rest += 1 + strspn(rest + 1, "0123456789");
    memcpy(name, start, size);
    name[size] = '\0';
    return !*rest;
}

static bool is_local(const char *name)
{
    const char *last_label = strrchr(name, '.');
    return !strcasecmp(last_label ? last_label + 1 : name, "localhost") || tk_address_is_loopback(name);
}

/* An address, or a name that no web site can own and point at this machine. */
static bool is_private(const char *name)
{
    static const char *const endings[] = {".local", ".internal", ".lan", ".home", ".arpa", ".localdomain"};
    const char *ending = strrchr(name, '.');
    if (!ending || strchr(name, ':') || !name[strspn(name, "0123456789.")]) return true;
    for (size_t i = 0; i < TK_COUNT(endings); i++)
        if (!strcasecmp(ending, endings[i])) return true;
    return false;
}

bool tk_access_allows_host(const tk_access *access, const char *host, const char *origin, bool is_from_browser)
{
    if (!host || tk_access_lists(access->hosts, host)) return true; /* a browser always sends one */
    char name[MAX_NAME_BYTES];
    const bool named = host_name(host, name);
    if (named && (is_local(name) || tk_access_lists(access->hosts, name))) return true;
    if (access->loopback || access->hosts) return false;
    /* Programs on a network may call the server by any name. A page may if a key or the list of origins vouches for it.
     */
    if (access->keys || (named && is_private(name))) return true;
    return origin ? tk_access_lists(access->origins, origin) : !is_from_browser;
}

/* Desktop programs show their pages under these schemes, and no web site can. Ollama allows them too. */
static bool is_desktop_app(const char *origin)
{
    static const char *const schemes[] = {"app://", "tauri://", "vscode-file://", "vscode-webview://"};
    for (size_t i = 0; i < TK_COUNT(schemes); i++)
        if (!strncasecmp(origin, schemes[i], strlen(schemes[i]))) return true;
    return false;
}

bool tk_access_allows_origin(const tk_access *access, const char *origin, const char *host)
{
    if (!origin || tk_access_lists(access->origins, origin) || is_desktop_app(origin)) return true;
    if (strncmp(origin, "http://", 7) != 0 && strncmp(origin, "https://", 8) != 0) return false;
    const char *authority = strchr(origin, '/') + 2;
    if (host && !strcasecmp(authority, host)) return true; /* the server's own page */
    char name[MAX_NAME_BYTES];
    return access->loopback && host_name(authority, name) && is_local(name);
}

/* The time taken depends on the lengths alone. */
static bool is_key(const char *keys, const char *given)
{
    const size_t given_size = strlen(given);
    bool found = false;
    for (size_t size; (size = next_item(&keys)) > 0; keys += size) {
        volatile unsigned char difference = size != given_size;
        for (size_t i = 0; i < given_size; i++) difference |= (unsigned char)(given[i] ^ keys[i % size]);
        found |= difference == 0;
    }
    return found;
}

static bool take_key(const tk_access *access, const char *given, tk_prefix_id *salt)
{
    if (!is_key(access->keys, given)) return false;
    struct hmac_sha256_ctx hash;
    hmac_sha256_set_key(&hash, sizeof access->secret.bytes, access->secret.bytes);
    hmac_sha256_update(&hash, strlen(given), (const uint8_t *)given);
    hmac_sha256_digest(&hash, sizeof *salt, (uint8_t *)salt);
    return true;
}

bool tk_access_allows_key(const tk_access *access, const char *authorization, const char *api_key, tk_prefix_id *salt)
{
    *salt = (tk_prefix_id){0};
    if (!access->keys || (api_key && take_key(access, api_key, salt))) return true;
    if (!authorization || strncasecmp(authorization, "Bearer ", 7) != 0) return false;
    return take_key(access, authorization + 7 + strspn(authorization + 7, " "), salt);
}
